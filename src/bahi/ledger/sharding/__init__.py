"""Writing to a ledger of several shards. One of one shard uses none of it."""
