-- name: shards
SELECT *, to_regnamespace('bahi_' || number) IS NULL AS is_apart FROM shards ORDER BY number

-- name: head
SELECT shards, seq, turn, created_at, clock_timestamp() AS now,
    closed_through, closing_through, policy,
    (SELECT coalesce(max(version), 0) FROM charts) AS chart,
    (SELECT count(*) FROM currencies) AS currencies,
    (SELECT coalesce(max(id), 0) FROM accounts) AS last_account_id
FROM head

-- name: currencies
SELECT code, scale FROM currencies

-- name: age_of_next
-- Of the first record after this one that is not pruned, or 0 if there is none.
SELECT greatest(now() - recorded_at(greatest($seq::bigint, through) + 1), '0') AS age FROM pruned

-- name: pause
-- It raises the head's version, so a batch that was decided under the old count cannot commit.
UPDATE head SET shards = 0, turn = turn + 1

-- name: resume
-- A ledger never loses a shard, so a process that wakes with an old count changes nothing.
UPDATE head SET shards = $shards, turn = turn + 1 WHERE shards < $shards

-- name: lapse_when_idle
-- The lock on the layout then ends soon after its holder freezes, or its machine is lost.
SET idle_session_timeout = '10s'

-- name: enter_accounts
-- A ledger of one shard keeps no directory. This writes it, from the first shard's schema.
WITH existing AS (
    SELECT name, owner, shared FROM accounts WHERE id > $after AND id <= $through
), owners AS (
    INSERT INTO bahi.owners (owner, shard) SELECT owner, 0 FROM existing ON CONFLICT DO NOTHING
)
INSERT INTO bahi.places (name, shard, shared) SELECT name, 0, shared FROM existing
ON CONFLICT DO NOTHING

-- name: add
INSERT INTO shards (number, name, reserved, is_founder, is_made)
VALUES ($number, $name, $reserved, false, true)
