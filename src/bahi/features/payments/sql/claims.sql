-- What each record that is at rest says of its entries, for `bahi verify`.
-- features/audit/checks/owners.py describes the columns.

-- name: payments
SELECT id AS place, id AS owner, format('the %s payment %s', state, id) AS subject,
    receivable AS account, CASE WHEN state = 'captured' THEN capture_amount ELSE 0 END AS amount,
    ARRAY[hold_id, entry_id] AS entry_ids, id AS reference, created_at
FROM payments WHERE id > $after AND (step IS NULL OR step IN ('check', 'ripen', 'release'))
ORDER BY id LIMIT $limit

-- name: refunds
SELECT id AS place, id AS owner, format('the %s refund %s', state, id) AS subject,
    (SELECT receivable FROM payments WHERE id = payment_id) AS account,
    CASE WHEN entry_id IS NOT NULL AND state <> 'failed' THEN -amount ELSE 0 END AS amount,
    ARRAY[hold_id, entry_id] AS entry_ids, reference, created_at
FROM refunds WHERE id > $after AND (step IS NULL OR step = 'check')
ORDER BY id LIMIT $limit

-- name: disputes
-- A dispute's row is written after its entries, by the message that brought the news.
SELECT disputes.id AS place, payment_id AS owner,
    format('the dispute %s of %s', disputes.id, payment_id) AS subject,
    receivable AS account, -withdrawn AS amount,
    '{}'::text[] AS entry_ids, disputes.id AS reference, payments.created_at
FROM disputes JOIN payments ON payments.id = payment_id
WHERE disputes.id > $after
  AND disputes.id NOT IN (SELECT subject_id FROM provider_messages WHERE due_at IS NOT NULL)
ORDER BY disputes.id LIMIT $limit

-- name: payouts
-- One that is skipped and has an entry was taken back, because the bank's file did not have it.
SELECT payout.id AS place, payout.id AS owner, format(claim.subject, payout.id) AS subject,
    claim.account, claim.amount, ARRAY[claim.entry_id] AS entry_ids, NULL AS reference, run.created_at
FROM (
    SELECT * FROM payouts
    WHERE id > $after AND entry_id IS NOT NULL
      AND run_id NOT IN (SELECT id FROM payout_runs WHERE state = 'paying' AND sent_digest IS NOT NULL)
    ORDER BY id LIMIT $limit
) AS payout
JOIN payout_runs AS run ON run.id = run_id, LATERAL (
    VALUES ('the payout %s', clearing, CASE WHEN payout.state = 'skipped' THEN 0 ELSE -amount END,
            payout.entry_id),
        ('the return of the payout %s', CASE WHEN left_the_bank THEN bank ELSE clearing END, amount,
            return_entry_id)
) AS claim (subject, account, amount, entry_id)
WHERE claim.entry_id IS NOT NULL

-- name: payout_runs
SELECT id AS place, id AS owner, format('the payout run %s', id) AS subject,
    bank AS account, -total AS amount, ARRAY[entry_id] AS entry_ids, NULL AS reference, created_at
FROM payout_runs WHERE id > $after AND entry_id IS NOT NULL
ORDER BY id LIMIT $limit
