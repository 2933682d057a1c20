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

-- name: add_refund
-- It takes the payment's turn, so what was worked out from its refunds still holds.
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
-- A sum that was worked out before this is not stored. No row: it has been.
UPDATE payments SET turn = turn + 1, claimed_until = NULL
WHERE id = $id AND released IS NULL RETURNING id

-- name: ruled
SELECT id FROM {table} WHERE ask_at <= now() ORDER BY ask_at LIMIT 100

-- name: ask_later
-- The pause grows with its age. One that the provider has not heard of in a month is left alone.
UPDATE {table}
SET ask_at = CASE WHEN provider_id IS NOT NULL OR created_at > now() - interval '30 days' THEN
    now() + least(greatest((now() - created_at) / 4, interval '1 minute'), interval '1 day')
END
WHERE id = $id AND ask_at IS NOT NULL

-- name: stop_asking
UPDATE {table} SET ask_at = NULL WHERE id = $id AND turn = $turn

-- name: forget_messages
DELETE FROM provider_messages WHERE id = ANY (ARRAY(
    SELECT id FROM provider_messages
    WHERE due_at IS NULL AND received_at < now() - interval '1 day' LIMIT 10000
))

-- name: payment_at_provider
SELECT * FROM payments WHERE provider_id = $provider_id AND provider = $provider

-- name: payment_named_by_provider
SELECT * FROM payments
WHERE id = $id AND provider = $provider AND (provider_id IS NULL OR provider_id = $provider_id)

-- name: note_dispute
INSERT INTO disputes VALUES ($payment_id, $id, $state, $reason, $amount, $withdrawn, $seen_at)
ON CONFLICT (payment_id, id) DO UPDATE
SET state = $state, reason = $reason, amount = $amount, withdrawn = $withdrawn, seen_at = $seen_at
WHERE disputes.seen_at < $seen_at

-- name: has_payout_runs
SELECT FROM payout_runs LIMIT 1

-- name: loose_ends
SELECT * FROM (
    SELECT 'payments whose outcome is not booked', count(*), min(id) FROM payments
    WHERE due_at IS NOT NULL AND created_at < $end AND state <> 'captured'
      AND (step, state) <> ('check', 'authorized') AND stuck_at IS NULL
    UNION ALL
    SELECT 'payments that are stuck', count(*), min(id) FROM payments
    WHERE stuck_at IS NOT NULL AND created_at < $end
    UNION ALL
    SELECT 'refunds whose outcome is not booked', count(*), min(id) FROM refunds
    WHERE due_at IS NOT NULL AND created_at < $end AND stuck_at IS NULL
    UNION ALL
    SELECT 'refunds that are stuck', count(*), min(id) FROM refunds
    WHERE stuck_at IS NOT NULL AND created_at < $end
    UNION ALL
    SELECT 'webhooks from providers that are not dealt with', count(*), min(id)
    FROM provider_messages WHERE due_at IS NOT NULL AND received_at < $end
    UNION ALL
    SELECT 'payout runs that have not cleared', count(*), min(id) FROM payout_runs
    WHERE state <> 'cleared' AND created_at < $end AND stuck_at IS NULL
    UNION ALL
    -- One that has cleared is at work again when a payout comes back.
    SELECT 'payout runs that are stuck', count(*), min(id) FROM payout_runs
    WHERE stuck_at IS NOT NULL AND created_at < $end
) AS _ (what, count, example)
WHERE count > 0
