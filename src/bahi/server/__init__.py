"""Wires the ledger, the features and the interfaces together, and runs them for `bahi serve`."""
