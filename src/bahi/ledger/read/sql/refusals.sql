-- name: list
SELECT refusals.*, entry.seq AS entry_seq, entry.created_at AS entry_created_at
FROM refusals
LEFT JOIN LATERAL (
    SELECT seq, recorded_at(seq) AS created_at FROM idempotency_keys AS claim
    WHERE digest = key_digest(coalesce(refusals.redrives, refusals.key))
      AND NOT EXISTS (SELECT FROM changes WHERE seq = claim.seq OFFSET 0)
    OFFSET 0
) AS entry ON true
WHERE ($key::text IS NULL OR key = $key)
  AND ($code::text IS NULL OR code = $code)
  AND ($principal::text IS NULL OR principal = $principal)
  AND id < $below
ORDER BY id DESC LIMIT $limit
