"""Clients at work on a ledger that is being broken, and a checker of what they were told."""
