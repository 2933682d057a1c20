"""Talks to payment providers: their settings, adapters, events and webhooks."""
