"""Readers of the files that banks and providers send. They need no database."""
