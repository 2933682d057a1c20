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
