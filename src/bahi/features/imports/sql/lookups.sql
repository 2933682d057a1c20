-- name: accounts
SELECT * FROM accounts WHERE name = ANY ($names) AND shard = $shard

-- name: claims
SELECT key, seq FROM unnest($keys::text[]) AS key JOIN idempotency_keys ON digest = key_digest(key)

-- name: refused_keys
SELECT key FROM refusals WHERE key = ANY ($keys)

-- name: effective_times
SELECT asked.key,
    (SELECT effective_at FROM entries WHERE entries.seq = idempotency_keys.seq) AS effective_at
FROM unnest($keys::text[]) AS asked (key) JOIN idempotency_keys ON digest = key_digest(asked.key)

-- name: first_postings
SELECT name, least(
    (SELECT min(effective_at) FROM postings WHERE account_id = id),
    (SELECT first_effective_at FROM checkpoints WHERE account_id = id)
) AS effective_at
FROM accounts WHERE name = ANY ($names) AND last_seq > 0

-- name: zero_openings
SELECT account, as_of FROM zero_openings WHERE account = ANY ($names)
