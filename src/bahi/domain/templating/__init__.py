"""Applies the chart: patterns by which accounts open, and templates by which events are booked."""
