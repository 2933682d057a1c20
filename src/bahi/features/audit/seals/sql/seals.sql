-- name: status
SELECT head.seq, through AS pruned, number, coalesce(last_seq, 0) AS sealed, digest,
    now(), sealed_at, recorded_at(coalesce(last_seq, 0) + 1) AS unsealed_since
FROM head, pruned LEFT JOIN (SELECT * FROM seals ORDER BY number DESC LIMIT 1) AS latest ON true

-- name: recorded
SELECT recorded_at($seq)

-- name: recorded_between
SELECT seq, recorded_at(seq) FROM generate_series($first::bigint, $last::bigint) AS seq

-- name: end_of_step
-- The last of some seals after `low` that have about so many records together.
SELECT coalesce(max(number), $low::integer) FROM seals
WHERE number BETWEEN $low::integer AND $high::integer AND last_seq <= $records::bigint
    + coalesce((SELECT last_seq FROM seals WHERE number < $low ORDER BY number DESC LIMIT 1), 0)

-- name: head
SELECT seq FROM head

-- name: pruned
SELECT through FROM pruned

-- name: notes
SELECT number, digest FROM seals WHERE number = ANY ($numbers) ORDER BY number

-- name: note
INSERT INTO seals (number, last_seq, sealed_at, digest)
VALUES ($number, $last_seq, $sealed_at, $digest)
ON CONFLICT DO NOTHING
-- A note that a failover loses is made again, so it need not wait for the standby.
RETURNING set_config('synchronous_commit', 'local', true)

-- name: entries
SELECT seq, created_at, effective_at, type, forced, by_operator, principal, approver, key,
    encode(fingerprint, 'hex'), kind, reference, source, metadata, target_id, reason, reason_code,
    expires_at, ending, fx, shortfalls, redrives, redrive_reason, template, span, origin
FROM entries WHERE seq BETWEEN $first::bigint AND $last::bigint ORDER BY seq

-- name: postings
SELECT seq, effective_at, postings.version, account_id, leg, amount, balance_after,
    name, type, currency
FROM postings LEFT JOIN accounts ON id = account_id
WHERE seq BETWEEN $first::bigint AND $last::bigint ORDER BY seq, leg

-- name: reservations
SELECT seq, reservations.version, account_id, leg, released, amount, balance_after,
    name, type, currency
FROM reservations LEFT JOIN accounts ON id = account_id
WHERE seq BETWEEN $first::bigint AND $last::bigint ORDER BY seq, leg

-- name: changes
SELECT seq, created_at, account_id, type, by_operator, principal, approver, key,
    encode(fingerprint, 'hex'), subject, origin
FROM changes WHERE seq BETWEEN $first::bigint AND $last::bigint ORDER BY seq
