-- name: collect
-- What is handed out is next due as an enquiry. Their pauses double, up to an hour or the first.
WITH due AS (
    SELECT id FROM transfers
    WHERE rail = $rail AND hand_out_at <= CASE WHEN $early THEN 'infinity' ELSE now() END
      AND (hand_out_at <= now() OR hand_out_as = 'payment')
      AND NOT EXISTS (SELECT FROM transfers WHERE collection = $collection AND rail = $rail)
    ORDER BY hand_out_at, created_at LIMIT $limit FOR UPDATE SKIP LOCKED
), enrolled AS (
    INSERT INTO gateways VALUES ($rail, $principal) ON CONFLICT DO NOTHING
)
UPDATE transfers
SET collection = $collection, collected_as = hand_out_as, hand_out_as = 'enquiry',
    hand_out_at = now() + least(
        $patience::interval * 2 ^ least(enquiries, 12), greatest($patience, interval '1 hour')),
    enquiries = enquiries + (hand_out_as = 'enquiry')::integer,
    sent_at = coalesce(sent_at, now()), turn = turn + 1, claimed_until = NULL,
    history = noted(history, 'the gateway took the ' || hand_out_as)
WHERE id = ANY (ARRAY(SELECT id FROM due))

-- name: collected
SELECT id, payer AS "from", payee AS "to", amount, currency, bank, name, reference, batch, returns,
    collected_as
FROM transfers
WHERE collection = $collection AND rail = $rail AND outcome IS NULL
  AND (collected_as = 'enquiry' OR collected_as = 'payment' AND NOT accepted)
ORDER BY created_at, id

-- name: is_gateway
SELECT FROM gateways WHERE rail = $rail AND principal = $principal

-- name: outward
SELECT * FROM transfers WHERE id = ANY ($ids) AND rail = $rail AND direction = 'outward'

-- name: keep_early
-- It returns the ids that still have no transfer. It runs alone, so a transfer that is added
-- later finds its line here. A line of an inward payment's return wakes that payment.
WITH lines AS (
    SELECT * FROM json_to_recordset($lines) AS line (id text, amount numeric, returned boolean)
    WHERE NOT EXISTS (
        SELECT FROM transfers
        WHERE id = line.id COLLATE "C" AND rail = $rail AND direction = 'outward'
    )
), woken AS (
    UPDATE transfers SET due_at = least(due_at, now()), turn = turn + 1, claimed_until = NULL
    WHERE rail = $rail AND direction = 'inward' AND id = ANY (ARRAY(
        SELECT left(id, -length($suffix::text)) FROM lines
        WHERE right(id, length($suffix)) = $suffix
    ))
)
INSERT INTO early_settlements AS old (rail, id, amount, cycle, return_cycle)
SELECT $rail, id, min(amount), $cycle, CASE WHEN bool_or(returned) THEN $cycle::text END
FROM lines GROUP BY id
ON CONFLICT (rail, id) DO UPDATE
SET amount = coalesce(old.amount, excluded.amount),
    return_cycle = coalesce(old.return_cycle, excluded.return_cycle)
RETURNING id

-- name: record
-- It never overwrites a known fact. A report that the network has a payment calls off its resending.
UPDATE transfers AS old
SET outcome = coalesce(old.outcome, new.outcome), cycle = coalesce(old.cycle, new.cycle),
    return_cycle = coalesce(old.return_cycle, new.return_cycle),
    paid_amount = coalesce(old.paid_amount, new.paid_amount),
    reason = coalesce(old.reason, new.reason), accepted = old.accepted OR new.accepted,
    sent_at = coalesce(sent_at, now()),
    hand_out_as = CASE WHEN resend THEN 'payment' ELSE 'enquiry' END,
    hand_out_at = CASE WHEN resend THEN now() WHEN new.outcome IS NULL THEN hand_out_at END,
    collected_as = CASE WHEN NOT resend THEN collected_as END,
    due_at = CASE WHEN new.outcome IS NULL THEN due_at ELSE least(due_at, now()) END,
    turn = old.turn + 1, claimed_until = NULL, history = noted(history, left(note, 500))
FROM json_to_recordset($changes) AS new (
    id text, turn bigint, place integer, note text, outcome text, cycle text, return_cycle text,
    paid_amount numeric, reason text, accepted boolean, resend boolean
)
WHERE old.id = new.id COLLATE "C" AND old.turn = new.turn
RETURNING old.id, place

-- name: inward
SELECT id, network_id, amount, payee, payer, bank FROM transfers
WHERE rail = $rail AND network_id = ANY ($ids) AND network_id IS NOT NULL

-- name: in_flight
-- It counts now, or as of `at`. A transfer that is at work may not have noted its entry yet.
SELECT count(*), coalesce(sum(amount), 0) AS amount, min(departed_at) AS oldest_at, EXISTS (
        SELECT FROM transfers
        WHERE due_at IS NOT NULL AND suspense = $suspense AND stuck_at IS NULL
          AND waiting_since < $at::timestamptz
    ) AS is_at_work
FROM transfers
WHERE suspense = $suspense AND departed_at < coalesce($at, 'infinity')
  AND (cleared_at IS NULL OR cleared_at >= $at)

-- name: waits
SELECT greatest(now() - min(sent_at), interval '0'), greatest(now() - min(hand_out_at), interval '0')
FROM transfers WHERE rail = $rail AND hand_out_at IS NOT NULL
