"""Monitors announce in the feed when an account's balance crosses a threshold."""
