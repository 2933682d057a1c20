"""Simulates every outside party: a payment provider, its bank, and payment networks."""
