"""The end of a day, a chunk at a time. `saga.py` has its steps in order."""
