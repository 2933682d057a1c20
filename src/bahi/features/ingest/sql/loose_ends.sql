-- name: open_letters
SELECT id, created_at, text FROM dead_letters
WHERE status = 'open' AND id > $after ORDER BY status, id LIMIT $limit
