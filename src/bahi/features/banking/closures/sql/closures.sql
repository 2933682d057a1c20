-- name: add
INSERT INTO closures (id, account, payee, currency, ruling_seq, created_by)
VALUES ($id, $account, $payee, $currency, $ruling_seq, $by)
ON CONFLICT DO NOTHING

-- name: closure
SELECT * FROM closures WHERE id = $id

-- name: latest
SELECT * FROM closures WHERE account = $account ORDER BY created_at DESC LIMIT 1

-- name: last_approved
SELECT coalesce(max(ruling_seq), 0) FROM closures

-- name: run_at_work
SELECT id FROM nights WHERE step NOT IN ('cut', 'done')

-- name: at_work
SELECT account FROM closures WHERE step <> 'done' AND step NOT IN ('wait', 'finish') LIMIT 1

-- name: waited_for_the_last_run
SELECT account FROM closures
WHERE step <> 'done' AND step = 'wait' AND created_at < (SELECT max(finished_at) FROM nights)
LIMIT 1

-- name: undecided_transfer
-- The account may yet be debited or credited for it, or get its money back.
SELECT id, state FROM transfers
WHERE (payer = $account AND direction <> 'inward' OR payee = $account AND direction <> 'outward')
  AND state <> 'completed' AND state IN ('created', 'pending', 'sent')
LIMIT 1

-- name: note_payment
-- What is paid only grows, so a repeat finds another figure and changes nothing.
INSERT INTO deposits AS old (
    account, product, shard, day, closing, moved, closed, accrued, earned, due, paid, ahead
)
VALUES ($account, $product, $shard, '-infinity', 0, 0, false, 0, 0, 0, $amount, $ahead)
ON CONFLICT (account) DO UPDATE SET paid = old.paid + $amount, ahead = old.ahead + $ahead
WHERE old.paid = $paid_before

-- name: end_schedules
UPDATE schedules SET state = 'cancelled', due_on = NULL, try_on = NULL
WHERE accounts @> ARRAY[$account::text] AND state = 'active'

-- name: cancelled_schedules
SELECT id FROM schedules WHERE accounts @> ARRAY[$account::text] AND state = 'cancelled'

-- name: loose_ends
SELECT 'closures of accounts that are not finished', count(*), min(id) FROM closures
WHERE step <> 'done' AND created_at < $end

-- name: with_reserves
-- On the account's shard. One statement, so that its pending amounts and the reserves agree.
SELECT accounts.*,
    ARRAY(SELECT reserve::text FROM reserves WHERE strpos(reserve::text, name) > 0) AS reserves
FROM accounts WHERE name = $account
