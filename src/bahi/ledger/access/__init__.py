"""Who may act on the ledger: API keys, sessions, four-eyes approval and the log of actions."""
