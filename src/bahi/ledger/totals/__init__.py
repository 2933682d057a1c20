"""Totals of groups of accounts, so that a report's work does not grow with their number."""
