-- name: add
INSERT INTO transfers (
    id, direction, rail, currency, amount, charges, payer, payee, bank, name, reference, network_id,
    returns, schedule_id, effective_at, suspense, settlement, unapplied, to_screen, refusal, reason,
    created_by
)
SELECT id, direction, rail, currency, amount, charges, payer, payee, bank, name, reference,
    network_id, returns, schedule_id, effective_at, suspense, settlement, unapplied, to_screen,
    refusal, reason, created_by
FROM json_populate_recordset(NULL::transfers, $rows)
ON CONFLICT DO NOTHING
RETURNING id

-- name: transfer
SELECT * FROM transfers WHERE id = $id

-- name: transfers
SELECT * FROM transfers WHERE id < $below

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
ORDER BY id DESC LIMIT $limit
