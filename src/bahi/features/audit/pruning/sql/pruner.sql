-- name: status
-- With the oldest partition that is not pruned.
SELECT through, head.seq AS records, recorded_at(through) AS pruned_until,
    next.last_seq, recorded_at(next.last_seq) AS last_created_at,
    coalesce((SELECT last_seq FROM seals ORDER BY number DESC LIMIT 1), 0) AS sealed,
    (SELECT sum(pg_total_relation_size(inhrelid))::bigint FROM pg_inherits
     WHERE inhparent = ANY ('{entries, postings, reservations}'::regclass[])) AS bytes
FROM head, pruned LEFT JOIN ranges AS next ON first_seq = through + 1

-- name: still_needed_by
-- What has yet to read the tables up to a record. Keys that retention has not reached are kept.
SELECT 'the follower ' || name FROM followers
WHERE seq < $through AND name NOT LIKE 'relay:%' AND name <> 'key retention'
  AND (name <> 'monitors' OR EXISTS (SELECT FROM monitors WHERE removed_at IS NULL))
UNION ALL
SELECT 'the notices of monitors' WHERE EXISTS (SELECT FROM crossings WHERE seq <= $through)
UNION ALL
SELECT 'the relay to shard ' || peer FROM head, generate_series(0, shards - 1) AS peer
WHERE (SELECT max(seq) FROM outbox WHERE shard = peer AND seq <= $through)
    > coalesce((SELECT seq FROM followers WHERE name = 'relay:' || peer), 0)

-- name: exported
-- In the ledger's own schema. A general-ledger export reads the archive too, but slowly.
SELECT coalesce((reaches -> $shard::integer ->> 'settled')::bigint, 0) FROM gl_exports
ORDER BY number DESC LIMIT 1

-- name: is_owner
SELECT has_table_privilege('pruned', 'UPDATE')

-- name: lock
-- Held until the connection closes.
SELECT pg_try_advisory_lock('pruned'::regclass::oid::bigint)

-- name: begin
UPDATE pruned SET begun = true

-- name: advance
UPDATE pruned SET through = $through, last_effective_at = greatest(
    last_effective_at,
    (SELECT max(effective_at) FROM entries WHERE seq > $after AND seq <= $through))
WHERE through = $after
RETURNING true

-- name: add_checkpoints
WITH lines AS (
    SELECT account_id, seq, effective_at, amount AS posted, 0 AS pending, 0 AS way,
        max(effective_at) OVER (PARTITION BY account_id ORDER BY seq) AS latest
    FROM postings WHERE seq > $after AND seq <= $through
    UNION ALL
    SELECT account_id, seq, NULL, 0, amount, CASE WHEN released THEN -1 ELSE 1 END, NULL
    FROM reservations WHERE seq > $after AND seq <= $through
)
INSERT INTO checkpoints AS old (
    account_id, version, last_seq, last_late_seq, first_effective_at, last_effective_at,
    debits, credits, pending_debits, pending_credits
)
SELECT account_id, count(DISTINCT seq), coalesce(max(seq) FILTER (WHERE posted <> 0), 0),
    coalesce(max(seq) FILTER (WHERE effective_at < greatest(latest, was.last_effective_at)), 0),
    min(effective_at), max(effective_at),
    sum(greatest(posted, 0)), sum(greatest(-posted, 0)),
    sum(way * greatest(pending, 0)), sum(way * greatest(-pending, 0))
FROM lines LEFT JOIN checkpoints AS was USING (account_id)
GROUP BY account_id
ON CONFLICT (account_id) DO UPDATE
SET version = old.version + excluded.version,
    last_seq = greatest(old.last_seq, excluded.last_seq),
    last_late_seq = greatest(old.last_late_seq, excluded.last_late_seq),
    first_effective_at = least(old.first_effective_at, excluded.first_effective_at),
    last_effective_at = greatest(old.last_effective_at, excluded.last_effective_at),
    debits = old.debits + excluded.debits, credits = old.credits + excluded.credits,
    pending_debits = old.pending_debits + excluded.pending_debits,
    pending_credits = old.pending_credits + excluded.pending_credits

-- name: add_commits
INSERT INTO pruned_commits (first_seq, created_at)
SELECT min(seq), created_at FROM entries WHERE seq > $after AND seq <= $through
GROUP BY created_at ORDER BY created_at

-- name: add_holds
INSERT INTO pruned_holds (seq, reference, template)
SELECT seq, reference, template ->> 'name' FROM entries
WHERE seq > $after AND seq <= $through AND type = 'hold' AND origin IS NULL
  AND reference IS NOT NULL AND template IS NOT NULL

-- name: add_corrections
INSERT INTO pruned_corrections (seq, target_id)
SELECT seq, target_id FROM entries
WHERE seq > $after AND seq <= $through AND type IN ('adjustment', 'reversal') AND origin IS NULL
  AND target_id IS NOT NULL

-- name: add_files
-- A seal may have begun in the partition before.
INSERT INTO pruned_files AS old
SELECT $first_seq, $last_seq, min(effective_at), max(effective_at),
    $entries, $postings, $reservations, $after_loss
FROM entries WHERE seq BETWEEN $first_seq AND $last_seq AND seq > $after AND seq <= $through
HAVING count(*) > 0
ON CONFLICT (last_seq) DO UPDATE
SET first_effective_at = least(old.first_effective_at, excluded.first_effective_at),
    last_effective_at = greatest(old.last_effective_at, excluded.last_effective_at)

-- name: leaving
SELECT first_seq FROM ranges WHERE last_seq <= (SELECT through FROM pruned) ORDER BY first_seq

-- name: snapshots
-- Those of other sessions that may be older than the last pruning.
SELECT pid, backend_xmin::text FROM pg_stat_activity
WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
  AND age(backend_xmin) >= (SELECT age(xmin) FROM pruned)

-- name: attachment
SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = to_regclass($partition)

-- name: forget_range
DELETE FROM ranges WHERE first_seq = $first_seq
