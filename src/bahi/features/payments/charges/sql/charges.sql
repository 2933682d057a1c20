-- name: add_payment
INSERT INTO payments (
    id, provider, intent, currency, amount, fee, capture_amount, capture_fee, payment_method,
    customer, order_reference, payee, receivable, fees, suspense, pending, available_after, terms,
    created_by
) VALUES (
    $id, $provider, $intent, $currency, $amount, $fee, $amount, $fee, $payment_method,
    $customer, $reference, $payee, $receivable, $fees, $suspense, $pending, $available_after, $terms,
    $by
) ON CONFLICT DO NOTHING

-- name: own_ending
-- The request asks for what the provider has done already, so the payment's saga is left alone.
UPDATE payments SET intent = $intent, intent_request = $request_id WHERE id = $id AND intent IS NULL

-- name: loose_ends
SELECT 'payments whose outcome is not booked', count(*), min(id) FROM payments
WHERE due_at IS NOT NULL AND created_at < $end AND state <> 'captured'
  AND (step, state) <> ('check', 'authorized') AND stuck_at IS NULL
UNION ALL
SELECT 'payments that are stuck', count(*), min(id) FROM payments
WHERE stuck_at IS NOT NULL AND created_at < $end

-- name: claims
SELECT id AS place, id AS owner, format('the %s payment %s', state, id) AS subject,
    receivable AS account, CASE WHEN state = 'captured' THEN capture_amount ELSE 0 END AS amount,
    ARRAY[hold_id, entry_id] AS entry_ids, id AS reference, created_at
FROM payments WHERE id > $after AND (step IS NULL OR step IN ('check', 'ripen', 'release'))
ORDER BY id LIMIT $limit
