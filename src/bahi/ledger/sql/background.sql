-- name: progress
SELECT coalesce((SELECT seq FROM followers WHERE name = $name), 0) AS seq,
    seq_before(coalesce($before::timestamptz, 'infinity')) AS goal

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
SELECT id FROM holds WHERE status = 'pending' AND expires_at <= $now
ORDER BY expires_at LIMIT $limit

-- name: metadata_keys
SELECT name FROM metadata_keys

-- name: index_metadata
-- Citus garbles an INSERT that selects straight from a table.
WITH found AS MATERIALIZED (
    SELECT seq, metadata ->> $name::text AS value FROM entries WHERE seq > $after AND seq <= $through
)
INSERT INTO metadata_index (name, digest, seq)
SELECT $name, key_digest(value), seq FROM found WHERE value IS NOT NULL

-- name: extend_journal
SELECT extend_journal()

-- name: forget_keys
SELECT forget_keys($after, $through, $retention)
