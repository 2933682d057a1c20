"""What operators watch: readiness, the clock, and money in transit between shards."""
