"""Serves the ledger over gRPC, with the HTTP API's decoders, keys and refusals."""

import os

# Before gRPC loads, or its core would write lines that are not JSON into the log.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
