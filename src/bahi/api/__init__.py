"""The HTTP door: it decodes, calls the books, and encodes."""
