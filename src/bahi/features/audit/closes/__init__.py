"""Closes a period, and signs every account's balance at its end."""
