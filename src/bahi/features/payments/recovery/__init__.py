"""Puts right the payments and refunds that a restore lost, or that a provider will not explain."""
