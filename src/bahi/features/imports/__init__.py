"""Imports accounts, opening balances and history from another system.

`sources` reads the old system's files in the command line. The rest runs in the server, which takes
the items in windows of up to a thousand.
"""
