"""The commands that import another system's books, and compare balances with it."""
