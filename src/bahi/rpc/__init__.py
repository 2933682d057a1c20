"""The gRPC door. It shares the HTTP door's decoders, keys and refusals."""
