"""The write path: `submissions` hands requests to a shard's `inbox`, and its `writer` commits."""
