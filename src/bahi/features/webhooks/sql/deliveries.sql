-- name: queue
-- The events are queued in the commit that passes them. After a rewind, the log may have them.
WITH moved AS (
    UPDATE webhooks SET place = $place
    WHERE id = $id AND revision = $revision AND place = $old_place
    RETURNING id
)
INSERT INTO deliveries (webhook_id, event_id, type, body)
SELECT id, event.* FROM moved, unnest($event_ids::text[], $types::text[], $bodies::bytea[]) AS event
ON CONFLICT (webhook_id, event_id) DO UPDATE
SET number = DEFAULT, state = DEFAULT, queued_at = DEFAULT, due_at = DEFAULT, tries = DEFAULT

-- name: claim
-- The next try is set before this one is made, so a server that dies leaves nothing to clear up.
-- The pause starts near 2 seconds, and triples up to an hour.
UPDATE deliveries
SET tries = tries + 1,
    due_at = now() + least(2 * 3 ^ least(tries, 7), 3600) * (1 - random() / 4) * interval '1 second'
WHERE webhook_id = $id AND number = ANY (ARRAY(
    SELECT number FROM deliveries
    WHERE webhook_id = $id AND state = 'pending' AND due_at <= now()
      AND EXISTS (SELECT FROM webhooks WHERE id = $id AND revision = $revision)
    ORDER BY due_at, number LIMIT $limit
))
RETURNING event_id, body

-- name: record
UPDATE deliveries
SET attempts = jsonb_path_query_array(attempts || made.attempt, '$[last - 19 to last]'),
    due_at = greatest(due_at, now() + made.pause),
    state = CASE
        WHEN made.is_delivered THEN 'delivered'
        WHEN state = 'pending' AND queued_at < now() - $patience::interval THEN 'failed'
        ELSE state
    END
FROM unnest($event_ids::text[], $attempts::jsonb[], $delivered::boolean[], $pauses::interval[])
    AS made (event_id, attempt, is_delivered, pause)
WHERE webhook_id = $id AND deliveries.event_id = made.event_id

-- name: prune
DELETE FROM deliveries
WHERE webhook_id = $id AND state = $state AND number <= (
    SELECT number FROM deliveries WHERE webhook_id = $id AND state = $state
    ORDER BY number DESC OFFSET $kept LIMIT 1
)

-- name: list
SELECT number, event_id, type, state, queued_at, due_at, attempts FROM deliveries
WHERE webhook_id = $id AND number < $below

-- name: in_state
AND state = $state

-- name: of_event
AND event_id = $event_id

-- name: newest_first
ORDER BY number DESC LIMIT $limit

-- name: requeue
UPDATE deliveries
SET number = DEFAULT, state = DEFAULT, queued_at = DEFAULT, due_at = DEFAULT, tries = DEFAULT
WHERE webhook_id = $id

-- name: undelivered
AND state IN ('pending', 'failed')

-- name: returning
RETURNING true
