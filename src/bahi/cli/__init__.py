"""The command line. `serve` wires the server together; the rest talk to one over HTTP."""
