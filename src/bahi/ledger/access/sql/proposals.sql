-- name: list
SELECT * FROM changes
WHERE type = 'proposal.made' AND seq > $above
  AND ($principal::text IS NULL OR principal = $principal)
  AND (NOT $only_open OR seq IN (SELECT seq FROM open_proposals))
ORDER BY seq LIMIT $limit

-- name: under_keys
SELECT changes.* FROM unnest($keys::text[]) AS asked (key)
JOIN idempotency_keys AS claim ON digest = key_digest(asked.key)
JOIN changes ON changes.seq = claim.seq
WHERE type = 'proposal.made'

-- name: decided
DELETE FROM open_proposals WHERE seq = ANY ($seqs)
