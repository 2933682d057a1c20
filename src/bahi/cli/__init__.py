"""The command line.

The commands in commands/ talk to a server through the client. Those in local/ run the server, or
open its database, vault or data folder themselves.
"""
