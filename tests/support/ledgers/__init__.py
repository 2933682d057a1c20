"""Ledgers that are set up in a particular way, or that have a particular past."""
