-- name: add
-- If the network settled one before a restore, it begins with that fact, and is not sent again.
INSERT INTO transfers (
    id, direction, rail, currency, amount, charges, payer, payee, bank, name, reference, network_id,
    returns, schedule_id, effective_at, suspense, settlement, unapplied, to_screen, refusal, reason,
    retries, created_by, outcome, sent_at, paid_amount, cycle, return_cycle
)
SELECT new.id, direction, new.rail, currency, new.amount, charges, payer, payee, bank, name,
    reference, network_id, returns, schedule_id, effective_at, suspense, settlement, unapplied,
    to_screen, refusal, reason, retries, created_by,
    CASE WHEN early.id IS NOT NULL THEN 'credited' END,
    CASE WHEN early.id IS NOT NULL THEN now() END, early.amount, early.cycle, early.return_cycle
FROM json_populate_recordset(NULL::transfers, $rows) AS new
LEFT JOIN early_settlements AS early
    ON early.rail = new.rail AND early.id = new.id AND direction = 'outward'
ON CONFLICT DO NOTHING
RETURNING id

-- name: settled_early
SELECT id FROM early_settlements WHERE rail = $rail AND id = ANY ($ids)

-- name: cancel
-- Collecting sets `sent_at` in this same row, so only one of the two can happen. A new turn keeps
-- a worker that is debiting the payer from making it due at the gateway.
UPDATE transfers
SET cancelled_at = now(), hand_out_at = NULL, reason = coalesce(reason, $note),
    due_at = now(), turn = turn + 1, claimed_until = NULL, history = noted(history, $note)
WHERE id = $id AND sent_at IS NULL AND cancelled_at IS NULL

-- name: transfer
SELECT * FROM transfers WHERE id = $id

-- name: transfers
SELECT * FROM transfers WHERE (created_at, id) < ($before, $below)

-- name: account
AND (payer = $account AND direction <> 'inward' OR payee = $account AND direction <> 'outward')

-- name: state
AND state = $state

-- name: rail
AND rail = $rail

-- name: reference
AND reference = $reference

-- name: in_flight
AND departed_at IS NOT NULL AND cleared_at IS NULL

-- name: unapplied
AND is_unapplied

-- name: stuck
AND stuck_at IS NOT NULL AND due_at IS NOT NULL

-- name: reach
AND NOT EXISTS (
    SELECT FROM (VALUES (payer, 'inward'), (payee, 'outward')) AS party (account, outside_if)
    WHERE direction <> outside_if AND NOT EXISTS (
        SELECT FROM unnest($reach::text[]) AS prefix WHERE starts_with(account || ':', prefix || ':')
    )
)

-- name: newest_first
ORDER BY created_at DESC, id DESC LIMIT $limit
