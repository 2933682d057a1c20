"""Holds the differences that need a person, and what operators do about them."""
