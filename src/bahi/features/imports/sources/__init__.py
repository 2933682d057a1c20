"""The old system's files. This runs in the command, and all else in `imports` in the server."""
