"""Holds the ledger's own routes. Each module's docstring is its tag in the OpenAPI document."""
