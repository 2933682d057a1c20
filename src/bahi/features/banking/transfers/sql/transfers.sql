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
-- Collecting sets `sent_at` in this same row, so only one of the two can happen. Raising the
-- version (`turn`) keeps a worker that is debiting the payer from making it due at the gateway.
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

-- name: loose_ends
SELECT 'transfers whose outcome is not booked', count(*), min(id) FROM transfers
WHERE due_at IS NOT NULL AND least(created_at, effective_at) < $end AND stuck_at IS NULL
UNION ALL
SELECT 'transfers that are stuck', count(*), min(id) FROM transfers
WHERE due_at IS NOT NULL AND least(created_at, effective_at) < $end AND stuck_at IS NOT NULL
UNION ALL
SELECT 'transfers that are still in flight', count(*), min(id) FROM transfers
-- `departed_at` is a recorded time, which is in the future while the head is.
WHERE (departed_at < $end OR departed_at > now() AND created_at < $end) AND cleared_at IS NULL

-- name: claims
-- A transfer within the bank may be corrected by hand, so it claims nothing.
SELECT id AS place, id AS owner, format('the %s transfer %s', state, id) AS subject,
    claim.account, claim.amount,
    ARRAY[entry_id, refund_id, settlement_id, return_id] AS entry_ids, NULL AS reference, created_at
FROM (
    SELECT * FROM transfers WHERE id > $after AND direction <> 'internal' AND due_at IS NULL
    ORDER BY id LIMIT $limit
) AS transfer, LATERAL (
    VALUES (suspense, CASE WHEN departed_at IS NOT NULL AND cleared_at IS NULL THEN -amount ELSE 0 END),
        (settlement, amount * CASE
            WHEN direction = 'inward' THEN (entry_id IS NOT NULL)::integer
            ELSE (return_id IS NOT NULL)::integer - (settlement_id IS NOT NULL)::integer
        END)
) AS claim (account, amount)
