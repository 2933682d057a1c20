"""Pays sellers their available balances, in runs that a bank then carries out."""
