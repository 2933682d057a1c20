"""Defines the bodies of the ledger's own requests, and turns them into commands."""
