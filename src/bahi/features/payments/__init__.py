"""Payments through providers, with their refunds and disputes, and payouts to sellers."""
