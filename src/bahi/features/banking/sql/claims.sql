-- What each record that is at rest says of its entries, for `bahi verify`.
-- features/audit/checks/owners.py describes the columns.

-- name: transfers
-- One within the bank may be corrected by hand, so it claims nothing.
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

-- name: interest
-- A night or a closure that is at work has booked some of what it has yet to note.
SELECT payable AS place, NULL AS owner, 'the interest that is accrued and unpaid' AS subject,
    payable AS account, -coalesce(sum(div(accrued, {grains}) + ahead - paid), 0) AS amount
FROM (SELECT settings FROM nights WHERE step = 'done' ORDER BY id DESC LIMIT 1) AS last_night
CROSS JOIN json_each(settings -> 'products') AS product (name, terms)
CROSS JOIN LATERAL (SELECT (terms -> 'interest' ->> 'payable') COLLATE "C") AS _ (payable)
LEFT JOIN deposits ON deposits.product = product.name
WHERE payable > $after
  AND NOT EXISTS (SELECT FROM nights WHERE step NOT IN ('cut', 'done'))
  AND NOT EXISTS (SELECT FROM closures WHERE step <> 'done')
GROUP BY payable
