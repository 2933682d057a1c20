-- name: progress
SELECT coalesce((SELECT seq FROM followers WHERE name = $name), 0) AS seq,
    seq_before(CASE WHEN $age::interval IS NULL THEN 'infinity' ELSE now() - $age END) AS goal

-- name: claim
-- No row comes back if another server is at this work, or has done it meanwhile.
WITH enrolled AS (
    INSERT INTO followers (name, seq) SELECT $name, $through WHERE $after::bigint = 0
      AND NOT EXISTS (SELECT FROM followers WHERE name = $name)
    ON CONFLICT DO NOTHING
    RETURNING true
), advanced AS (
    UPDATE followers SET seq = $through
    WHERE name = (SELECT name FROM followers WHERE name = $name AND seq = $after FOR UPDATE SKIP LOCKED)
    RETURNING true
)
TABLE enrolled UNION ALL TABLE advanced

-- name: due_holds
SELECT id FROM holds WHERE status = 'pending' AND expires_at <= now()
ORDER BY expires_at LIMIT $limit

-- name: metadata_keys
SELECT name FROM metadata_keys

-- name: index_metadata
INSERT INTO metadata_index (name, digest, seq)
SELECT $name, key_digest(value), seq
FROM entries, LATERAL (SELECT metadata ->> $name::text OFFSET 0) AS _ (value)
WHERE seq > $after AND seq <= $through AND value IS NOT NULL

-- name: extend_journal
SELECT extend_journal()

-- name: forget_keys
SELECT forget_keys($after, $through, $retention)
