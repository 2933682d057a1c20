-- name: lock_head
BEGIN;
SET LOCAL lock_timeout = '2s';
SELECT FROM head FOR NO KEY UPDATE;
SET LOCAL lock_timeout = 0;

-- name: evict_frozen_holder
-- No time-out of PostgreSQL's ends a session that waits for its client in mid-statement.
ROLLBACK;
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE backend_xid = (SELECT xmax FROM head) AND usename = current_user
  AND wait_event IN ('ClientRead', 'ClientWrite')
  AND state_change NOT BETWEEN now() - interval '3 seconds' AND now() + interval '3 seconds';

-- name: head_and_accounts
-- All that a batch of new entries needs, in one round trip. There is a row even with no account.
SELECT
    id, shard, name, type, currency, owner, shared, clearing, fx, overdraft_limit, ceiling, status, limits,
    clears_within, quarantined, managed_by, metadata, opened_seq, accounts.created_at,
    debits, credits, pending_debits, pending_credits, version,
    last_seq, last_late_seq, last_effective_at, tallies,
    head.*
FROM (
    SELECT seq, turn, shards, closed_through, closing_through, policy,
        clock_timestamp() AS now, created_at AS last_recorded_at, ahead_through,
        EXISTS (SELECT FROM refusals WHERE key = ANY ($keys)) OR EXISTS (
            SELECT FROM idempotency_keys
            WHERE digest = ANY (ARRAY(SELECT key_digest(unnest($keys::text[]))))
        ) AS any_key_used
    FROM head
) AS head
LEFT JOIN accounts ON name = ANY ($names)

-- name: claims
SELECT key, seq FROM unnest($keys::text[]) AS key JOIN idempotency_keys ON digest = key_digest(key)

-- name: refusals
SELECT * FROM refusals WHERE key = ANY ($keys)

-- name: currencies
SELECT code, scale FROM currencies

-- name: metadata_keys
SELECT name FROM metadata_keys

-- name: last_account_id
SELECT coalesce(max(id), 0) FROM accounts

-- name: passed_keys
SELECT key, shard, passes
FROM unnest($keys::text[]) AS key JOIN passed_keys ON digest = key_digest(key)

-- name: received
SELECT source, id_of(source, source_seq, decided_at) AS id FROM last_arrivals

-- name: sent
-- For each shard, the last record that this one has for it. In the outbox, -1 is every shard.
SELECT peer, coalesce((
    SELECT id_of($shard, seq, created_at) FROM (
        (SELECT * FROM outbox WHERE shard = peer ORDER BY seq DESC LIMIT 1)
        UNION ALL
        (SELECT * FROM outbox WHERE shard = -1 ORDER BY seq DESC LIMIT 1)
    ) AS latest
    ORDER BY seq DESC LIMIT 1
), '') AS id
FROM head, generate_series(0, head.shards - 1) AS peer

-- name: reserves
SELECT saga, reserve FROM reserves
