-- name: lock
SELECT pg_advisory_xact_lock(x'62616869'::integer, hashtext('sandbox ' || $name))

-- name: intent
SELECT * FROM sandbox_intents WHERE id = $id FOR UPDATE

-- name: intents_of
SELECT * FROM sandbox_intents WHERE payment_id = $payment_id ORDER BY created_at FOR UPDATE

-- name: intents_since
SELECT * FROM sandbox_intents WHERE created_at >= to_timestamp($since::bigint)

-- name: refunded_or_disputed
SELECT * FROM sandbox_intents
WHERE json_array_length(document -> 'refunds') > 0 OR document ->> 'dispute' IS NOT NULL

-- name: save
WITH intent AS (
    INSERT INTO sandbox_intents
    VALUES ($id, $payment_id, $document::text::json, to_timestamp($created::bigint))
    ON CONFLICT (id) DO UPDATE SET document = excluded.document
), transactions AS (
    INSERT INTO sandbox_transactions (
        id, category, source_id, refund_id, gross, fee, intent_id, payment_id, currency
    )
    SELECT moved.*, $id, $payment_id, upper($currency)
    FROM json_to_recordset($document::text::json -> 'transactions')
        AS moved (id text, category text, source_id text, refund_id text, gross numeric, fee numeric)
    ON CONFLICT DO NOTHING
), logged AS (
    INSERT INTO sandbox_event_log (id, type, created_at, body)
    SELECT event ->> 'id', event ->> 'type', to_timestamp((event ->> 'created')::bigint), body
    FROM unnest($events::text[]) AS body, CAST(body AS json) AS event
)
INSERT INTO sandbox_events (body) SELECT unnest($events) WHERE $webhooks

-- name: lose_webhooks
DELETE FROM sandbox_events WHERE strpos(body, $intent_id) > 0

-- name: logged_events
-- As Stripe does, it lists the last 30 days, newest first.
SELECT body FROM sandbox_event_log
WHERE created_at >= to_timestamp(greatest($since::bigint, $now::bigint - 30 * 86400))
  AND created_at <= to_timestamp($until::bigint)
  AND (cardinality($types::text[]) = 0 OR type = ANY ($types))
  AND ($after::text IS NULL OR number < (SELECT number FROM sandbox_event_log WHERE id = $after))
ORDER BY number DESC LIMIT $limit

-- name: recall
-- As Stripe may, it forgets a key after a day.
UPDATE sandbox_keys SET asked = asked + 1
WHERE key = $key AND created_at > now() - interval '24 hours'
RETURNING *

-- name: remember
INSERT INTO sandbox_keys (key, request, status, body) VALUES ($key, $request, $status, $body)
ON CONFLICT (key) DO UPDATE
SET request = $request, status = $status, body = $body, asked = 1, created_at = now()
RETURNING *

-- name: events
SELECT number, body FROM sandbox_events ORDER BY number LIMIT 20

-- name: delivered
DELETE FROM sandbox_events WHERE number = ANY ($numbers)

-- name: settle
-- A balance that is not above 0 is carried forward.
WITH unsettled AS (
    SELECT id, gross - fee AS net FROM sandbox_transactions
    WHERE settlement_id IS NULL AND currency = $currency
)
UPDATE sandbox_transactions SET settlement_id = $id, settled_at = now()
WHERE id IN (SELECT id FROM unsettled) AND (SELECT sum(net) FROM unsettled) > 0

-- name: settlements
SELECT settlement_id AS id, currency, count(*) AS lines, sum(gross) AS gross, sum(fee) AS fee,
    settled_at
FROM sandbox_transactions
WHERE settlement_id < $below AND ($id::text IS NULL OR settlement_id = $id)
GROUP BY settlement_id, currency, settled_at ORDER BY settlement_id DESC LIMIT $limit

-- name: report
SELECT * FROM sandbox_transactions WHERE settlement_id = $id ORDER BY created_at, id

-- name: settlement_lines
SELECT settlement_id AS reference, sum(gross - fee) AS amount, settled_at AS at, NULL AS entry_id,
    'Payout from the sandbox provider' AS text
FROM sandbox_transactions WHERE currency = $currency AND settlement_id IS NOT NULL
GROUP BY settlement_id, settled_at

-- name: payout_lines
-- This runs on the ledger's database, and gives the payouts that the bank is said to have made.
SELECT id AS reference, -total AS amount, NULL AS at, entry_id, 'Payouts to sellers' AS text
FROM payout_runs
WHERE bank = $bank AND entry_id IS NOT NULL
UNION ALL
SELECT payouts.id, amount, NULL, return_entry_id, 'Returned payout'
FROM payouts JOIN payout_runs ON payout_runs.id = run_id
WHERE bank = $bank AND left_the_bank AND return_entry_id IS NOT NULL
