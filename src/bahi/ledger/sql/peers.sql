-- name: key_owners
SELECT * FROM (
    SELECT key, shard, passes,
        EXISTS (SELECT FROM idempotency_keys WHERE digest = key_digest(asked.key) OFFSET 0)
        OR EXISTS (SELECT FROM refusals WHERE refusals.key = asked.key OFFSET 0) AS is_used
    FROM unnest($keys::text[]) AS asked (key)
    LEFT JOIN passed_keys ON digest = key_digest(key)
    OFFSET 0
) AS seen
WHERE is_used OR shard IS NOT NULL

-- name: remote_accounts
SELECT accounts.*, asked.key,
    EXISTS (SELECT FROM reserves WHERE reserves.key = asked.key OFFSET 0) AS is_busy
FROM unnest($names::text[], $keys::text[]) AS asked (name, key)
JOIN accounts ON accounts.name = asked.name

-- name: received
SELECT source_seq, decided_at FROM arrivals WHERE source = $source ORDER BY seq DESC LIMIT 1

-- name: outbox
-- Shard -1 is every shard.
SELECT seq, created_at FROM (
    (SELECT * FROM outbox WHERE shard = $shard AND seq BETWEEN $first AND $last ORDER BY seq LIMIT $limit)
    UNION ALL
    (SELECT * FROM outbox WHERE shard = -1 AND seq BETWEEN $first AND $last ORDER BY seq LIMIT $limit)
) AS waiting
ORDER BY seq LIMIT $limit

-- name: progress
-- For each shard, the last record that this one has for it, and the last that it has from it.
SELECT peer, head.created_at,
    greatest(
        (SELECT max(seq) FROM outbox WHERE shard = peer),
        (SELECT max(seq) FROM outbox WHERE shard = -1),
        0
    ) AS sent,
    coalesce((SELECT seq FROM followers WHERE name = 'relay:' || peer), 0) AS confirmed,
    coalesce((SELECT source_seq FROM arrivals WHERE source = peer ORDER BY seq DESC LIMIT 1), 0)
        AS received
FROM head, generate_series(0, $shards - 1) AS peer
ORDER BY peer

-- name: note_confirmed
INSERT INTO followers (name, seq) VALUES ('relay:' || $shard::integer, $seq)
ON CONFLICT (name) DO UPDATE SET seq = excluded.seq

-- name: overdue_reserves
-- A deadline is in its home's recorded time, which may be in the future. So a reserve is overdue
-- too once it is older than a saga's life, or if it was itself dated by a clock that was ahead.
SELECT saga, deadline, greatest(now() - least(deadline, made_at + $life), interval '0') AS age
FROM reserves, LATERAL (SELECT (reserve ->> 'made_at')::timestamptz) AS _ (made_at)
WHERE home = $home AND (deadline < now() OR made_at NOT BETWEEN now() - $life AND now() + $life)
ORDER BY deadline LIMIT 1000

-- name: standing
SELECT saga FROM reserves WHERE saga = ANY ($sagas)

-- name: holds_on
-- The homes of the holds that are open on these accounts, which their ids name; and whether any
-- hold has taken a step on them since the record $after.
WITH pinned AS (SELECT id FROM accounts WHERE name = ANY ($names))
SELECT ARRAY(
    SELECT DISTINCT ('x' || substr(holds.id, 18, 3))::bit(12)::integer
    FROM pinned JOIN open_holds ON account_id = pinned.id JOIN holds USING (seq)
) AS homes, EXISTS (
    SELECT FROM pinned JOIN reservations ON account_id = pinned.id WHERE seq > $after
) AS has_moved

-- name: oldest_waiting
-- Of a record that is dated in the future, only the effective time says how long it has waited.
SELECT seq, created_at, now() - CASE
    WHEN created_at <= now() THEN created_at
    ELSE least((SELECT effective_at FROM entries WHERE seq = outbox.seq), now())
END AS age
FROM outbox
WHERE shard = $shard AND seq > $after ORDER BY seq LIMIT 1

-- name: waiting
SELECT count(*) AS entries FROM outbox WHERE shard = $shard AND seq > $after

-- name: uncleared
SELECT currency, sum(amount) AS amount
FROM accounts JOIN postings ON account_id = id
WHERE is_under(name, $prefix) AND seq > $after
GROUP BY currency ORDER BY currency

-- name: reserves
SELECT count(*) AS reserves, min((reserve ->> 'made_at')::timestamptz) AS since, now() AS now
FROM reserves WHERE home = $home
