"""Publishes the event feed to Kafka."""
