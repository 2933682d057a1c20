"""Reads the old system's files. This runs in the command line, and not in the server."""
