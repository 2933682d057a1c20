-- name: add_refund
-- It needs and raises the payment's version (`turn`), so no other refund can have come between.
WITH payment AS (
    UPDATE payments SET turn = turn + 1, claimed_until = NULL
    WHERE id = $payment_id AND turn = $turn RETURNING id, currency
)
INSERT INTO refunds (
    id, payment_id, provider_id, step, currency, amount, fee, payer, reference, terms, created_by
)
SELECT $id, id, $provider_id, $step, currency, $amount, $fee, $payer, $reference, $terms, $by
FROM payment
RETURNING id

-- name: delay_release
-- It keeps a worker from storing an earlier sum to release. It gives no row if one is stored.
UPDATE payments SET turn = turn + 1, claimed_until = NULL
WHERE id = $id AND released IS NULL RETURNING id

-- name: loose_ends
SELECT 'refunds whose outcome is not booked', count(*), min(id) FROM refunds
WHERE due_at IS NOT NULL AND created_at < $end AND stuck_at IS NULL
UNION ALL
SELECT 'refunds that are stuck', count(*), min(id) FROM refunds
WHERE stuck_at IS NOT NULL AND created_at < $end

-- name: claims
SELECT id AS place, id AS owner, format('the %s refund %s', state, id) AS subject,
    (SELECT receivable FROM payments WHERE id = payment_id) AS account,
    CASE WHEN entry_id IS NOT NULL AND state <> 'failed' THEN -amount ELSE 0 END AS amount,
    ARRAY[hold_id, entry_id] AS entry_ids, reference, created_at
FROM refunds WHERE id > $after AND (step IS NULL OR step = 'check')
ORDER BY id LIMIT $limit
