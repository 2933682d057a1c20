"""The commands that book events from files and Kafka, and handle dead letters."""
