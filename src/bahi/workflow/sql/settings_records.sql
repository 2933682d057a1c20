-- name: after
-- It is not sorted. PostgreSQL would then walk the primary key, past every account that was opened.
SELECT * FROM changes
WHERE type = 'instruction.given' AND subject ->> 'action' = ANY ($actions) AND seq > $after
