-- name: list
SELECT refusals.*, entry.seq AS entry_seq, entry.created_at AS entry_created_at
FROM refusals
LEFT JOIN LATERAL (
    SELECT seq, created_at FROM entries
    WHERE seq = (
        SELECT seq FROM idempotency_keys
        WHERE digest = key_digest(coalesce(refusals.redrives, refusals.key))
    )
    OFFSET 0
) AS entry ON true
WHERE ($key::text IS NULL OR key = $key)
  AND ($code::text IS NULL OR code = $code)
  AND ($principal::text IS NULL OR principal = $principal)
  AND id < $below
ORDER BY id DESC LIMIT $limit
