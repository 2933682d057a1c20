"""Setting the ledger against what providers and banks say."""
