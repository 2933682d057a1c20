"""How much a test of random or bulk work does. `make test-all` sets THOROUGH for more."""

import os


def size(usual, *, thorough):
    return thorough if os.environ.get("THOROUGH") else usual
