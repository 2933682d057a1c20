GRANT SELECT, INSERT, UPDATE, DELETE ON webhooks, deliveries TO serving_role;
GRANT SELECT, INSERT, UPDATE (place) ON kafka_topics TO serving_role;
