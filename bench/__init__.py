"""Bahi over HTTP beside the textbook ledger, on one PostgreSQL, in one run."""
