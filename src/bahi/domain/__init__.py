"""Money, accounts, entries and the rules between them. Pure: no I/O, clock or randomness."""
