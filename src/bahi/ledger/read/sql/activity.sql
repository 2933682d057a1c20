-- name: now
SELECT now()

-- name: entries
-- The journal has no gaps, so its entries need no counting: they are all its records but the changes.
WITH minutes AS MATERIALIZED (
    SELECT start, seq_before(start) AS after, seq_before(start + interval '1 minute') AS through
    FROM unnest($starts::timestamptz[]) AS start
)
SELECT through - after - (SELECT count(*) FROM changes WHERE seq > after AND seq <= through) AS entries
FROM minutes ORDER BY start
