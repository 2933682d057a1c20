"""Connections, migrations and the embedded PostgreSQL. Nothing here knows about money."""
