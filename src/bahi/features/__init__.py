"""Events in and out: ingest, dead letters, webhooks, the Kafka publisher and monitors."""
