-- name: note_dispute
INSERT INTO disputes VALUES ($payment_id, $id, $state, $reason, $amount, $withdrawn, $seen_at)
ON CONFLICT (payment_id, id) DO UPDATE
SET state = $state, reason = $reason, amount = $amount, withdrawn = $withdrawn, seen_at = $seen_at
WHERE disputes.seen_at < $seen_at

-- name: claims
-- A dispute's row is written after its entries, by the message that brought the news.
SELECT disputes.id AS place, payment_id AS owner,
    format('the dispute %s of %s', disputes.id, payment_id) AS subject,
    receivable AS account, -withdrawn AS amount,
    '{}'::text[] AS entry_ids, disputes.id AS reference, payments.created_at
FROM disputes JOIN payments ON payments.id = payment_id
WHERE disputes.id > $after
  AND disputes.id NOT IN (SELECT subject_id FROM provider_messages WHERE due_at IS NOT NULL)
ORDER BY disputes.id LIMIT $limit
