"""The saga engine: work of several steps that survives crashes, and moves money only once."""
