"""Writing to a ledger of several shards. A ledger with one shard uses none of this."""
