-- name: add
-- `commits.write` runs one statement at a time, so two cannot both take the last room.
INSERT INTO webhooks (id, url, types, prefix, pause_reason, secret, place, created_by)
SELECT $id, $url, $types, $prefix, $pause_reason, $secret, $place, $created_by
WHERE (SELECT count(*) FROM webhooks) < $most
RETURNING *, 0 AS pending

-- name: one
SELECT *, pending_of(id) AS pending FROM webhooks WHERE id = $id

-- name: page
SELECT *, pending_of(id) AS pending FROM webhooks
WHERE id > $after ORDER BY id LIMIT $limit

-- name: active
SELECT *, pending_of(id) AS pending, EXISTS (
    SELECT FROM deliveries WHERE webhook_id = id AND state = 'pending' AND due_at <= now()
) AS is_due
FROM webhooks WHERE pause_reason IS NULL

-- name: change
-- Of the columns, those that the changes name.
UPDATE webhooks
SET revision = revision + 1, (url, types, prefix, pause_reason) = (
    SELECT url, types, prefix, pause_reason FROM jsonb_populate_record(webhooks, $changes)
)
WHERE id = $id
RETURNING *, pending_of(id) AS pending

-- name: rotate
UPDATE webhooks
SET revision = revision + 1,
    secret = $secret, old_secret = secret, old_secret_until = now() + $overlap
WHERE id = $id
RETURNING *, pending_of(id) AS pending

-- name: rewind
UPDATE webhooks SET revision = revision + 1, place = $place
WHERE id = $id AND revision = $revision
RETURNING *, pending_of(id) AS pending

-- name: pause
UPDATE webhooks SET revision = revision + 1, pause_reason = $reason
WHERE id = $id AND revision = $revision

-- name: remove
DELETE FROM webhooks WHERE id = $id RETURNING *, 0 AS pending

-- name: count_paused
SELECT count(*) FILTER (WHERE starts_with(pause_reason, $on_request)) AS by_an_admin,
    count(*) FILTER (WHERE NOT starts_with(pause_reason, $on_request)) AS by_bahi
FROM webhooks
