-- name: key
SELECT key FROM signing_keys ORDER BY number DESC LIMIT 1

-- name: note_key
INSERT INTO signing_keys (number, key) SELECT coalesce(max(number), 0) + 1, $key FROM signing_keys

-- name: made_shards
SELECT number, name FROM shards WHERE is_made ORDER BY number

-- name: latest_seal
SELECT number, digest FROM seals ORDER BY number DESC LIMIT 1
