"""Drops old, sealed records from PostgreSQL, and checks what is kept in their place."""
