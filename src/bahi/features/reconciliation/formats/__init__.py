"""Reads the files that banks and providers send. It needs no database."""
