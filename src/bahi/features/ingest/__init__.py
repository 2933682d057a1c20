"""Books producers' events through the chart's templates, and keeps failures as dead letters."""
