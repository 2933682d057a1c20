"""Serves the HTTP API: it decodes a request, calls the ledger, and encodes the answer."""
