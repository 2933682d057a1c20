"""Finding, migrating and checking a ledger's databases before they are served."""
