"""The chart: patterns by which accounts open, and templates by which events become entries."""
