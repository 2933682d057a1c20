-- name: cases
SELECT *, reported - expected AS amount, closed_at IS NULL AND due_at < now() AS overdue,
    CASE WHEN closed_at IS NULL THEN 'open' ELSE 'closed' END AS status,
    extract(epoch FROM coalesce(closed_at, now()) - opened_at)::bigint AS age_seconds
FROM recon_cases

-- name: numbered
WHERE id = $id

-- name: listed
WHERE id > $after AND source = ANY ($sources)
  AND ($status = 'all' OR $status = 'closed' AND closed_at IS NOT NULL
    OR closed_at IS NULL AND ($status = 'open' OR $status = 'overdue' AND due_at < now()))
  AND ($kind::text IS NULL OR class = $kind)
  AND ($owner::text IS NULL OR owner = $owner)
  AND ($reference::text IS NULL OR reference = $reference)
ORDER BY id LIMIT $limit

-- name: history
SELECT created_at, principal, approver, action, text FROM recon_history
WHERE case_id = $id ORDER BY id DESC LIMIT $limit

-- name: assign
WITH changed AS (
    UPDATE recon_cases SET owner = $owner WHERE id = $id AND owner IS DISTINCT FROM $owner RETURNING id
)
INSERT INTO recon_history (case_id, principal, action, text)
SELECT id, $principal, 'assigned', $owner FROM changed

-- name: set_due
WITH changed AS (
    UPDATE recon_cases SET due_at = $due_at, is_announced = false
    WHERE id = $id AND due_at <> $due_at RETURNING id
)
INSERT INTO recon_history (case_id, principal, action, text)
SELECT id, $principal, 'rescheduled', $text FROM changed

-- name: note
WITH added AS (
    INSERT INTO recon_history (case_id, principal, action, text, key)
    VALUES ($id, $principal, 'noted', $text, $key) ON CONFLICT DO NOTHING
)
SELECT coalesce((SELECT text FROM recon_history WHERE case_id = $id AND key = $key), $text)

-- name: unannounced
SELECT * FROM recon_cases
WHERE closed_at IS NULL AND due_at < now() AND NOT is_announced AND source = ANY ($sources)
ORDER BY id LIMIT 1000

-- name: announced
UPDATE recon_cases SET is_announced = true WHERE id = ANY ($ids) AND due_at < now()

-- name: standing
SELECT source,
    (SELECT max(last_day) FROM recon_statements WHERE source = it.source) AS covered_through,
    count(id) AS open_cases, count(*) FILTER (WHERE due_at < now()) AS overdue_cases,
    coalesce(extract(epoch FROM now() - min(opened_at)), 0)::bigint AS oldest_case_seconds,
    count(*) FILTER (WHERE opened_at < now() - interval '1 day') AS older_than_a_day,
    count(*) FILTER (WHERE opened_at < now() - interval '7 days') AS older_than_a_week,
    count(*) FILTER (WHERE opened_at < now() - interval '30 days') AS older_than_30_days,
    (SELECT count(*) FROM recon_open WHERE source = it.source AND state = 'not_yet_due') AS not_yet_due
FROM unnest($sources::bigint[]) AS it (source)
LEFT JOIN (SELECT * FROM recon_cases WHERE closed_at IS NULL AND day <= $through) AS open USING (source)
GROUP BY source
