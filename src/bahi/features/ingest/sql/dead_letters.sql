-- name: add
INSERT INTO dead_letters (digest, principal, source, position, text, event_id, code, detail, message)
SELECT digest, $principal, $source, position, text, event_id, code, detail, message
FROM unnest(
    $digests::bytea[], $positions::text[], $texts::bytea[], $event_ids::text[], $codes::text[],
    $details::text[], $messages::text[]
) AS new (digest, position, text, event_id, code, detail, message)
ON CONFLICT (digest) DO UPDATE
SET code = CASE WHEN dead_letters.status = 'open' THEN excluded.code ELSE dead_letters.code END,
    detail = CASE WHEN dead_letters.status = 'open' THEN excluded.detail ELSE dead_letters.detail END,
    message = CASE WHEN dead_letters.status = 'open' THEN excluded.message ELSE dead_letters.message END
RETURNING *

-- name: any_open
SELECT FROM dead_letters WHERE status = 'open' LIMIT 1

-- name: waiting_for
-- A message that reused an event's id is not settled by that event's entry.
SELECT id, event_id FROM dead_letters
WHERE event_id = ANY ($event_ids) AND status = 'open' AND code <> 'idempotency_conflict'
  AND ($principal::text IS NULL OR principal = $principal)

-- name: of_events
SELECT DISTINCT ON (event_id) * FROM dead_letters
WHERE event_id = ANY ($event_ids) AND ($principal::text IS NULL OR principal = $principal)
ORDER BY event_id, id DESC

-- name: close
UPDATE dead_letters
SET status = $status, entry_id = closed.entry_id, closed_at = now(), closed_by = $principal,
    reason = $reason
FROM unnest($ids::bigint[], $entry_ids::text[]) AS closed (id, entry_id)
WHERE dead_letters.id = closed.id AND status NOT IN ('booked', $status)

-- name: refuse_again
-- Only its code says that a message's id is another event's.
UPDATE dead_letters SET code = $code, detail = $detail, message = $message
WHERE id = $id AND status = 'open' AND code <> 'idempotency_conflict'

-- name: give_id
UPDATE dead_letters SET new_id = coalesce(new_id, $new_id) WHERE id = $id RETURNING new_id

-- name: get
SELECT * FROM dead_letters WHERE id = $id AND ($principal::text IS NULL OR principal = $principal)

-- name: list
SELECT * FROM dead_letters
WHERE status = $status AND id > $after
  AND ($principal::text IS NULL OR principal = $principal)
  AND ($source::text IS NULL OR source = $source)
  AND ($code::text IS NULL OR code = $code)
  AND ($event_id::text IS NULL OR event_id = $event_id)
ORDER BY status, id LIMIT $limit

-- name: count_open
SELECT count(*) FROM (SELECT FROM dead_letters WHERE status = 'open' LIMIT 100000) AS open

-- name: open_letters
SELECT id, created_at, text FROM dead_letters
WHERE status = 'open' AND id > $after ORDER BY status, id LIMIT $limit
