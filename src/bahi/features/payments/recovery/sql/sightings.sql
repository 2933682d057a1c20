-- name: sighting
SELECT * FROM sightings WHERE our_id = $id AND provider = $provider ORDER BY made_at LIMIT 1

-- name: mark_in_doubt
-- Format version 1 ends at migration 9. Only books that were upgraded from it had random ids.
UPDATE sightings SET is_in_doubt = true
WHERE provider = $provider AND terms IS NULL AND made_at >= $since
  AND (SELECT min(applied_at) < max(applied_at) FROM migrations WHERE number IN (9, 10))
  AND NOT EXISTS (SELECT FROM payments WHERE id = our_id)
  AND NOT EXISTS (SELECT FROM refunds WHERE id = our_id AND created_at < seen_at)

-- name: lookalikes
-- One statement, so that a manual decision cannot come between the two and hide a sighting from both.
SELECT * FROM sightings WHERE claimed_by = $id
UNION ALL
SELECT * FROM sightings
WHERE is_in_doubt AND claimed_by IS NULL AND NOT is_dismissed AND status NOT IN ('ended', 'failed')
  AND provider = $provider AND currency = $currency AND amount = coalesce($amount, amount)
  AND (provider_id = charge_id AND payment_method = $payment_method
    OR provider_id <> charge_id AND charge_id = $charge_id)
ORDER BY claimed_by NULLS LAST, our_id

-- name: lost
SELECT * FROM sightings
WHERE our_id = $id AND (is_in_doubt OR provider_id = charge_id AND starts_with(terms, $mark))
ORDER BY made_at LIMIT 1

-- name: key_in_use
SELECT FROM payments WHERE id = $id
UNION ALL
SELECT FROM refunds WHERE id = $id
UNION ALL
SELECT FROM sightings WHERE claimed_by = $id AND our_id <> $our_id

-- name: decide
-- Two decisions that waited for approval may name one key. The first one gets it.
UPDATE sightings
SET ruling_seq = $seq, is_dismissed = $is_dismissed, claimed_by = coalesce(claimed_by, (
    SELECT $claimed_by::text
    WHERE is_in_doubt AND sightings.provider_id = $provider_id
      AND NOT EXISTS (SELECT FROM sightings WHERE claimed_by = $claimed_by)
))
WHERE our_id = $our_id AND provider = $provider AND ruling_seq < $seq

-- name: forget
DELETE FROM sightings
WHERE NOT is_in_doubt AND seen_at < now() - interval '1 day'
  AND (EXISTS (SELECT FROM payments WHERE provider_id = sightings.provider_id)
    OR EXISTS (SELECT FROM refunds WHERE provider_id = sightings.provider_id))

-- name: unrecorded
-- A payment that is still being authorised will find its own.
SELECT our_id AS id, provider, provider_id, status AS state, currency, amount, payment_method,
    made_at AS created_at
FROM sightings
WHERE provider_id = charge_id AND status <> 'ended' AND NOT is_dismissed
  AND (is_in_doubt OR starts_with(terms, $mark))
  AND (made_at, provider_id) > ($after_time, $after_id)
  AND NOT EXISTS (SELECT FROM payments WHERE provider_id = sightings.provider_id)
  AND NOT EXISTS (SELECT FROM payments WHERE id = our_id AND step IN ('hold', 'authorize'))
ORDER BY made_at, provider_id LIMIT $limit
