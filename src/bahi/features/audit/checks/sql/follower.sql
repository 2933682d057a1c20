-- The progress and findings of the scheduled checks. The tables call a scan a `patrol`.

-- name: cursor
SELECT followers.seq AS checked, head.seq AS head FROM followers, head WHERE name = 'checks'

-- name: take_cursor
SELECT seq FROM followers WHERE name = 'checks' FOR UPDATE

-- name: move_cursor
UPDATE followers SET seq = $through WHERE name = 'checks'

-- name: skip_pruned
DELETE FROM recounts;
INSERT INTO recounts SELECT * FROM checkpoints;

-- name: without_findings
SELECT unnest($ids::bigint[])
EXCEPT SELECT place FROM findings WHERE patrol = 'accounts' AND name IN ('counters', 'running')

-- name: forget
DELETE FROM findings
WHERE patrol = $scan AND place BETWEEN $low AND $high
  AND (place, name) NOT IN (SELECT * FROM unnest($places::bigint[], $names::text[]))

-- name: note
INSERT INTO findings (patrol, place, name, level, detail, seq, account, open_since)
SELECT $scan, * FROM unnest(
    $places::bigint[], $names::text[], $levels::text[], $details::text[], $seqs::bigint[],
    $accounts::text[], $open_since::timestamptz[])
ON CONFLICT (patrol, place, name) DO UPDATE
SET detail = excluded.detail, seq = excluded.seq, open_since = excluded.open_since

-- name: findings
-- A recorded loss comes first among the warnings, so that no crowd of others can hide it.
SELECT * FROM findings ORDER BY level, name <> 'loss', found_at, patrol, place LIMIT $limit

-- name: counts
SELECT count(*) FILTER (WHERE level = 'fault') AS fault,
    count(*) FILTER (WHERE level = 'warning') AS warning,
    count(*) FILTER (WHERE level = 'fault' AND NOT announced) AS unannounced,
    coalesce(now() - min(open_since), interval '0') AS open_for, now()
FROM findings

-- name: unannounced
SELECT findings.*, coalesce(
    patrol = 'accounts' AND NOT quarantined
    AND num_nonnulls(overdraft_limit, ceiling, limits) > 0, false) AS is_guarded
FROM findings LEFT JOIN accounts ON accounts.name = account
WHERE NOT announced AND level = 'fault' ORDER BY found_at, patrol, place LIMIT $limit

-- name: announced
UPDATE findings SET announced = true WHERE id = ANY ($ids)

-- name: scans
SELECT *, now() - finished_at AS age FROM patrols

-- name: move_scan
INSERT INTO patrols
VALUES ($scan, $next_place, $last_place, CASE WHEN $next_place::bigint = 0 THEN now() END)
ON CONFLICT (name) DO UPDATE
SET next_place = excluded.next_place, last_place = excluded.last_place,
    finished_at = coalesce(excluded.finished_at, patrols.finished_at)
