"""Refunds captured payments, whether a caller or the provider began the refund."""
