-- name: position
SELECT provider_positions.*, now() FROM (SELECT) AS _
LEFT JOIN provider_positions ON provider = $provider

-- name: first_position
-- A restore can have lost only what came after the newest payment, or after the ledger was made.
SELECT least(now(), coalesce(
    (SELECT max(created_at) FROM payments WHERE provider = $provider),
    (SELECT min(applied_at) FROM migrations)
))

-- name: was_reading_at
SELECT FROM provider_positions WHERE provider = $provider AND first_read_at < $time

-- name: first_payment
SELECT min(created_at) FROM payments WHERE provider = $provider

-- name: advance
-- It gives no row if the position is behind where the reading began, as it is after a restore.
INSERT INTO provider_positions AS stored (provider, read_to, started_at, finished_at, sweep_subject)
SELECT $provider, $read_to, $started_at, now(), $sweep_subject
WHERE $read_from::timestamptz IS NULL
    OR EXISTS (SELECT FROM provider_positions WHERE provider = $provider AND read_to >= $read_from)
ON CONFLICT (provider) DO UPDATE
SET read_to = $read_to, started_at = $started_at, finished_at = now(),
    sweep_subject = coalesce($sweep_subject, stored.sweep_subject),
    sweep_after = CASE WHEN $sweep_subject IS NULL THEN stored.sweep_after END
RETURNING provider

-- name: advance_sweep
UPDATE provider_positions SET sweep_subject = $next_subject, sweep_after = $next_after
WHERE provider = $provider AND sweep_subject = $subject AND sweep_after IS NOT DISTINCT FROM $after

-- name: booked
SELECT provider_id FROM payments
WHERE provider_id = ANY ($ids) AND state = 'captured' AND ask_at IS NULL
UNION ALL
SELECT provider_id FROM refunds WHERE provider_id = ANY ($ids) AND state = 'succeeded'

-- name: add_messages
-- One statement, so that a message is never dealt with before its sighting is stored.
WITH sighted AS (
    INSERT INTO sightings AS stored (
        provider, provider_id, our_id, charge_id, status, currency, amount, fee, payment_method,
        terms, made_at
    )
    SELECT DISTINCT ON (provider_id) $provider::text, seen.*
    FROM json_to_recordset($sightings::text::json) AS seen (
        provider_id text, our_id text, charge_id text, status text, currency text, amount numeric,
        fee numeric, payment_method text, terms text, made_at timestamptz
    )
    WHERE NOT EXISTS (SELECT FROM payments WHERE provider_id = seen.provider_id)
      AND NOT EXISTS (SELECT FROM refunds WHERE provider_id = seen.provider_id)
    ORDER BY provider_id, array_position($statuses::text[], status) DESC
    -- Events come in any order, and an early one may lack what a later one has.
    ON CONFLICT (provider, provider_id) DO UPDATE
    SET status = ($statuses)[greatest(
            array_position($statuses, stored.status), array_position($statuses, excluded.status)
        )],
        payment_method = coalesce(stored.payment_method, excluded.payment_method),
        made_at = greatest(stored.made_at, excluded.made_at)
)
INSERT INTO provider_messages (id, provider, subject, subject_id, charge_id, payment_id, received_at)
SELECT $provider || ':' || id, $provider, subject, subject_id, charge_id, payment_id,
    least(dated, now())
FROM json_to_recordset($messages::text::json) AS _ (
    id text, subject text, subject_id text, charge_id text, payment_id text, dated timestamptz
)
ON CONFLICT DO NOTHING

-- name: providers_in
SELECT name FROM unnest($names::text[]) AS name
WHERE EXISTS (SELECT FROM payments WHERE provider = name AND currency = $currency)

-- name: unbooked
-- The payees who may have to give money back, by what their providers had said at the last reading.
SELECT payee, min(cause) AS cause, bool_and(is_stuck) AS is_stuck
FROM (
    SELECT payee, currency, message.subject_id AS cause, message.stuck_at IS NOT NULL AS is_stuck
    FROM provider_messages AS message
    JOIN provider_positions USING (provider)
    JOIN payments ON payments.provider_id = charge_id AND payments.provider = message.provider
    WHERE message.due_at IS NOT NULL AND received_at <= finished_at
      AND (subject <> 'payment' OR ask_at IS NOT NULL) AND message.provider <> ALL ($retired)
    UNION ALL
    -- A pending refund that could not be reserved may stay so for days, so no run waits for it.
    SELECT payee, payments.currency, refunds.id,
        refunds.stuck_at IS NOT NULL OR (refunds.step, refunds.state) = ('check', 'pending')
    FROM refunds JOIN payments ON payments.id = payment_id
    WHERE refunds.due_at IS NOT NULL AND refunds.provider_id IS NOT NULL
      AND (refunds.hold_id IS NULL OR refunds.state = 'failed')
      AND (refunds.step <> 'check' OR provider <> ALL ($retired))
    UNION ALL
    SELECT payee, currency, id, stuck_at IS NOT NULL FROM payments
    WHERE ask_at IS NOT NULL AND step IN ('undo', 'correct')
) AS _
WHERE currency = $currency AND starts_with(payee || ':', $prefix || ':')
GROUP BY payee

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

-- name: loose_ends
SELECT 'webhooks from providers that are not dealt with', count(*), min(id)
FROM provider_messages WHERE due_at IS NOT NULL AND received_at < $end
