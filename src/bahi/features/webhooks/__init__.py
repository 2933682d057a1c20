"""Webhooks send the event feed to users' URLs, signed, and at least once."""
