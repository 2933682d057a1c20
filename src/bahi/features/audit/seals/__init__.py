"""Seals the journal: copies it to the vault in ranges, under a chain of signed manifests."""
