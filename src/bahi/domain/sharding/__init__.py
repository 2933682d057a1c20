"""Decides the entries whose accounts are on several shards, and the messages between shards."""
