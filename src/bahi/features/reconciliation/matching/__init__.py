"""Matches a source's lines with the ledger's postings, and books the payouts that they report."""
