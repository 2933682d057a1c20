"""The commands for payments, payouts and their providers."""
