-- name: due
-- A claim that lasts for an hour more was renewed by a clock that was ahead.
SELECT id FROM {table}
WHERE due_at <= now() AND id <> ALL ($busy)
  AND (claimed_until BETWEEN now() AND now() + interval '1 hour') IS NOT TRUE
ORDER BY due_at LIMIT $limit

-- name: claim
UPDATE {table}
SET turn = turn + 1, tries = tries + 1, claimed_until = now() + $term,
    waiting_since = coalesce(waiting_since, due_at)
WHERE id = $id AND due_at <= now()
  AND (claimed_until BETWEEN now() AND now() + interval '1 hour') IS NOT TRUE
RETURNING *

-- name: renew
UPDATE {table} SET claimed_until = now() + $term WHERE id = $id AND turn = $turn
-- A claim need not outlive its primary.
RETURNING set_config('synchronous_commit', 'local', true)

-- name: store
UPDATE {table} SET {changes}, turn = turn + 1, history = noted(history, $note)
WHERE id = $id AND turn = $turn
RETURNING *

-- name: advance
-- If the next step is due at once, this is also its claim.
due_at = now() + $wait::interval,
claimed_until = CASE WHEN $wait = interval '0' THEN now() + $term END,
waiting_since = CASE WHEN $wait = interval '0' THEN now() END,
tries = CASE WHEN $wait = interval '0' THEN 1 ELSE 0 END,
stuck_at = NULL

-- name: put_off
-- The pause starts near half a second, and doubles up to five minutes. One try is at the deadline.
due_at = least(
    now() + least(2 ^ least(tries, 11) / 4, 300) * (1 - random() / 4) * interval '1 second',
    CASE WHEN waiting_since + $patience::interval > now() THEN waiting_since + $patience END
),
claimed_until = NULL,
stuck_at = coalesce(stuck_at, CASE WHEN waiting_since + $patience <= now() THEN now() END)

-- name: redirect
due_at = now() + $wait::interval, claimed_until = NULL, waiting_since = NULL, tries = 0,
stuck_at = NULL

-- name: measure
-- No pause is longer than five minutes, so the rows that rest until later are not read.
SELECT count(stuck_at) AS stuck,
    greatest(now() - min(coalesce(waiting_since, due_at)), interval '0') AS longest_wait
FROM {table} WHERE due_at <= now() + interval '5 minutes'
