-- The whole refusal that stopped one of these, as JSON, from which its request is answered.
ALTER TABLE transfers ADD COLUMN refused_with text;
ALTER TABLE refunds ADD COLUMN refused_with text;
ALTER TABLE closures ADD COLUMN refused_with text;

-- The detail with its amounts in decimals. Earlier dead letters have none.
ALTER TABLE dead_letters ADD COLUMN message text;
