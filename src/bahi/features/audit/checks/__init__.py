"""Checks the books. Each check reads a short range of one shard, so none holds a snapshot long."""
