-- name: add
INSERT INTO schedules (id, accounts, plan, due_on, try_on, created_by)
VALUES ($id, $accounts, $plan, $start, $start, $by)
ON CONFLICT DO NOTHING

-- name: cancel
UPDATE schedules SET state = 'cancelled', due_on = NULL, try_on = NULL
WHERE id = $id AND state = 'active'

-- name: schedule
SELECT * FROM schedules WHERE id = $id

-- name: schedules
SELECT * FROM schedules
WHERE (created_at, id) < ($before, $below) AND ($state::text IS NULL OR state = $state)
  AND ($account::text IS NULL OR accounts @> ARRAY[$account])
  AND (cardinality($reach::text[]) = 0 OR NOT EXISTS (
      SELECT FROM unnest(accounts) AS account WHERE NOT EXISTS (
          SELECT FROM unnest($reach) AS prefix WHERE starts_with(account || ':', prefix || ':'))
  ))
ORDER BY created_at DESC, id DESC LIMIT $limit

-- name: attempts
SELECT * FROM schedule_attempts WHERE schedule_id = $id AND number < $below
ORDER BY number DESC LIMIT $limit

-- name: plan
-- It locks the run's row at the version that was read, so that a paused worker plans nothing.
WITH due AS (
    SELECT * FROM schedules
    WHERE try_on <= $today
      AND EXISTS (SELECT FROM nights WHERE id = $id AND turn = $turn FOR SHARE)
    ORDER BY try_on, id LIMIT $limit
)
INSERT INTO schedule_attempts (schedule_id, number, night, due_on, tried_on)
SELECT id, (SELECT coalesce(max(number), 0) + 1 FROM schedule_attempts WHERE schedule_id = due.id),
    $today::date - 1, due_on, $today
FROM due
ON CONFLICT DO NOTHING
RETURNING schedule_id

-- name: planned
SELECT attempt.*, plan, created_by
FROM schedule_attempts AS attempt JOIN schedules ON id = schedule_id
WHERE attempt.state = 'planned' ORDER BY schedule_id

-- name: retry_transfers
-- An occurrence has one transfer however often it is tried, so a network pays it at most once. It
-- must be at rest, or a worker might still book a network's report as that of a failed transfer.
UPDATE transfers AS old
SET (retries, charges, effective_at, to_screen) = (
        new.retries, new.charges, new.effective_at, new.to_screen),
    suspense = new.suspense, refusal = NULL, reason = NULL, due_at = now(), turn = old.turn + 1,
    history = noted(old.history, 'it is tried again')
FROM json_populate_recordset(NULL::transfers, $rows) AS new
WHERE old.id = new.id AND old.state = 'failed' AND old.retries < new.retries AND old.due_at IS NULL
  AND old.cancelled_at IS NULL AND old.return_cycle IS NULL
  AND old.outcome IS DISTINCT FROM 'rejected'

-- name: decided_transfers
-- It leaves out a transfer that is still to be tried again.
SELECT old.id, old.state, old.entry_id, old.reason
FROM json_populate_recordset(NULL::transfers, $rows) AS new JOIN transfers AS old USING (id)
WHERE old.state <> 'created' AND NOT (
    old.state = 'failed' AND old.retries < new.retries
    AND old.cancelled_at IS NULL AND old.return_cycle IS NULL
    AND old.outcome IS DISTINCT FROM 'rejected'
)

-- name: record
WITH recorded AS (
    UPDATE schedule_attempts AS attempt
    SET (state, reason, entry_id, transfer_id) = (new.state, new.reason, new.entry_id, new.transfer_id)
    FROM json_to_recordset($rows) AS new (
        schedule_id text, number integer, state text, reason text, entry_id text, transfer_id text,
        next_due_on date, next_try_on date
    )
    WHERE attempt.schedule_id = new.schedule_id COLLATE "C" AND attempt.number = new.number
      AND attempt.state = 'planned'
    RETURNING attempt.schedule_id, attempt.night, attempt.state, next_due_on, next_try_on
), advanced AS (
    UPDATE schedules
    SET due_on = next_due_on, try_on = next_try_on,
        state = CASE WHEN next_due_on IS NULL THEN 'finished' ELSE 'active' END
    FROM recorded WHERE id = schedule_id AND schedules.state = 'active'
)
UPDATE nights
SET (made, refused) = (
    SELECT made + count(*) FILTER (WHERE state = 'made'),
        refused + count(*) FILTER (WHERE state <> 'made')
    FROM recorded
)
WHERE id = (SELECT to_char(min(night), 'YYYY-MM-DD') FROM recorded)
