"""Finds and records what a restore has taken from the database after it was sealed or signed."""
