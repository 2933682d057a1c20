"""Moves customers' money within the bank, and to and from other banks through a gateway."""
