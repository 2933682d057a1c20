-- name: sighting
SELECT * FROM sightings WHERE our_id = $id AND provider = $provider ORDER BY made_at LIMIT 1

-- name: offer
-- Format version 1 ends at migration 9. Only books that were upgraded from it had random ids.
UPDATE sightings SET claimable_until = now() + $term
WHERE provider = $provider AND terms IS NULL AND made_at >= $since AND claimable_until IS NULL
  AND (SELECT min(applied_at) < max(applied_at) FROM migrations WHERE number IN (9, 10))
  AND NOT EXISTS (SELECT FROM payments WHERE id = our_id)
  AND NOT EXISTS (SELECT FROM refunds WHERE id = our_id AND created_at < seen_at)

-- name: lookalike
-- Random ids sort by age, so requests that are resent in their first order each find their own.
SELECT * FROM sightings
WHERE claimed_by = $id
UNION ALL (
    SELECT * FROM sightings
    WHERE claimable_until > now() AND claimed_by IS NULL AND provider = $provider
      AND currency = $currency AND amount = coalesce($amount, amount)
      AND (provider_id = charge_id AND payment_method = $payment_method
        OR provider_id <> charge_id AND charge_id = $charge_id)
      AND NOT EXISTS (SELECT FROM sightings WHERE claimed_by = $id)
    ORDER BY our_id LIMIT 1
)

-- name: claim
UPDATE sightings SET claimed_by = $id
WHERE provider = $provider AND provider_id = $provider_id AND claimed_by IS NULL
  AND NOT EXISTS (SELECT FROM sightings WHERE claimed_by = $id)

-- name: forget
DELETE FROM sightings
WHERE claimable_until IS NULL AND seen_at < now() - interval '1 day'
  AND (EXISTS (SELECT FROM payments WHERE provider_id = sightings.provider_id)
    OR EXISTS (SELECT FROM refunds WHERE provider_id = sightings.provider_id))

-- name: unrecorded
-- A payment that is still being authorised will find its own.
SELECT our_id AS id, provider, provider_id, status AS state, currency, amount, payment_method,
    made_at AS created_at
FROM sightings
WHERE provider_id = charge_id AND status <> 'ended' AND (terms IS NULL OR starts_with(terms, $mark))
  AND (made_at, provider_id) > ($after_time, $after_id)
  AND NOT EXISTS (SELECT FROM payments WHERE provider_id = sightings.provider_id)
  AND NOT EXISTS (SELECT FROM payments WHERE id = our_id AND step IN ('hold', 'authorize'))
ORDER BY made_at, provider_id LIMIT $limit
