-- name: after
SELECT * FROM changes
WHERE type = 'instruction.given' AND subject ->> 'action' = ANY ($actions) AND seq > $after
ORDER BY seq
