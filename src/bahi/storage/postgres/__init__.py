"""Talking to PostgreSQL: connections, durable commits, leases, named queries and migrations."""
