"""Simulates a provider that speaks the part of Stripe's API that we use, and its bank."""
