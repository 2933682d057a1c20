"""The checks. Each reads a short range of one shard, so that none holds a snapshot for long."""
