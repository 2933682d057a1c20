"""Booking events through the chart's templates, and replaying them through a later version."""
