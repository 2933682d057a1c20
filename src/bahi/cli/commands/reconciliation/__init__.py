"""The commands that reconcile the ledger with banks and providers."""
