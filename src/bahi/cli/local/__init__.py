"""The commands that run the server, or open its database, vault or data folder themselves.

They import the server's code only when they run, so that every other command starts quickly.
"""
