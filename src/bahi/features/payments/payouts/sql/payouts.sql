-- name: add_run
-- `add_payouts` follows it, so a run that books a bank's file never exists without its payouts.
WITH run AS (
    INSERT INTO payout_runs (
        id, prefix, currency, minimum, clearing, bank, suspense, sent_digest, sent_file, created_by
    ) VALUES (
        $id, $prefix, $currency, $minimum, $clearing, $bank, $suspense, $sent_digest, $sent_file, $by
    )
    ON CONFLICT DO NOTHING RETURNING id
)

-- name: hold_run
-- `add_payouts` follows it. The run is due again, and a worker that has it can store nothing more.
WITH run AS (
    UPDATE payout_runs
    SET sent_digest = $sent_digest, sent_file = $sent_file, state = 'paying', turn = turn + 1,
        due_at = now(), claimed_until = NULL, waiting_since = NULL, tries = 0, stuck_at = NULL,
        history = noted(history, $by || ' has held it to the bank''s file')
    WHERE id = $id AND sent_digest IS NULL AND confirmation IS NULL RETURNING id
)

-- name: run
SELECT * FROM payout_runs WHERE id = $id

-- name: runs
SELECT * FROM payout_runs
WHERE (created_at, id) < (coalesce($below_time::timestamptz, 'infinity'), $below)
  AND ($state::text IS NULL OR state = $state) AND (cardinality($reach::text[]) = 0
    OR EXISTS (SELECT FROM unnest($reach) AS reached WHERE starts_with(prefix || ':', reached || ':')))
ORDER BY created_at DESC, id DESC LIMIT $limit

-- name: earlier_run
SELECT id FROM payout_runs
WHERE number < $number AND state <> 'cleared' AND state = 'paying' AND currency = $currency
  AND (starts_with(prefix || ':', $prefix || ':') OR starts_with($prefix || ':', prefix || ':'))
ORDER BY number LIMIT 1

-- name: owed
-- On a shard. `after` or `named` follows it.
SELECT name, currency, status, coalesce(overdraft_limit, 0) AS floor, last_seq,
    credits - debits AS posted, credits - debits - pending_debits AS available,
    type = 'liability' AND NOT (shared OR clearing) AND is_under(name, $prefix) AS is_seller
FROM accounts
WHERE shard = $shard

-- name: after
-- The bounds are a prefix and the first name after all that are under it.
AND name > $after AND name >= $prefix AND name < $prefix || ';'
ORDER BY name LIMIT $limit

-- name: named
AND name = ANY ($names)

-- name: unless_stale
-- `add_payouts` follows it. A worker that was paused must add nothing to a finished run.
WITH run AS (SELECT id FROM payout_runs WHERE id = $run_id AND turn = $turn FOR SHARE)

-- name: add_payouts
-- `as_planned` or `as_sent` follows it.
INSERT INTO payouts (
    id, run_id, account, amount, floor, opening, after_seq, closing, through_seq, reason, state,
    sent_amount
)
SELECT owed.id, run.id, owed.account, owed.amount, owed.floor,
    coalesce(last.closing, 0), coalesce(last.through_seq, 0), owed.closing, owed.through_seq,
    owed.reason, CASE WHEN $is_sent THEN 'skipped' ELSE 'planned' END,
    CASE WHEN $is_sent THEN owed.amount END
FROM run,
    unnest(
        $ids::text[], $accounts::text[], $amounts::text[]::numeric[], $floors::text[]::numeric[],
        $closings::text[]::numeric[], $seqs::bigint[], $reasons::text[]
    ) AS owed (id, account, amount, floor, closing, through_seq, reason)
    LEFT JOIN LATERAL (
        SELECT closing, through_seq FROM payouts
        WHERE account = owed.account COLLATE "C" AND entry_id IS NOT NULL AND state <> 'skipped'
        ORDER BY through_seq DESC LIMIT 1
    ) AS last ON true

-- name: as_planned
ON CONFLICT DO NOTHING

-- name: as_sent
ON CONFLICT (run_id, account) DO UPDATE SET sent_amount = excluded.sent_amount

-- name: booked
SELECT account, amount FROM payouts
WHERE run_id = $run_id AND account = ANY ($names) AND state NOT IN ('planned', 'skipped')

-- name: against_file
-- A payout that has been returned has left its seller as it was, whatever its amount.
SELECT *, CASE state
    WHEN 'paid' THEN coalesce(sent_amount, 0) - amount WHEN 'skipped' THEN coalesce(sent_amount, 0)
    ELSE 0
END AS difference
FROM payouts WHERE run_id = $run_id AND account > $after ORDER BY account LIMIT $limit

-- name: record_as_sent
UPDATE payouts
SET state = CASE WHEN sent_amount IS NULL THEN 'skipped' ELSE 'paid' END,
    reason = CASE WHEN sent_amount IS NULL THEN 'it is not in the bank''s file' END,
    amount = coalesce(sent_amount, amount), entry_id = coalesce(payouts.entry_id, made.entry_id)
FROM unnest($ids::text[], $entry_ids::text[]) AS made (id, entry_id)
WHERE payouts.id = made.id COLLATE "C" AND state IN ('paid', 'skipped')

-- name: unposted
-- Without `after`, it would pass the index's dead rows for every payout that is already posted.
SELECT * FROM payouts WHERE run_id = $run_id AND state IN ('planned', 'returning') AND state = $state
  AND account > $after
ORDER BY account LIMIT $limit

-- name: record
WITH recorded AS (
    UPDATE payouts
    SET state = CASE WHEN made.entry_id IS NULL THEN 'skipped' ELSE 'paid' END,
        entry_id = made.entry_id, reason = made.reason
    FROM unnest($ids::text[], $entry_ids::text[], $reasons::text[]) AS made (id, entry_id, reason)
    WHERE payouts.id = made.id COLLATE "C" AND state || '' = 'planned'
    RETURNING payouts.entry_id, amount
)
UPDATE payout_runs
SET (paid, skipped, total) = (
    SELECT paid + count(entry_id), skipped + count(*) - count(entry_id),
        total + coalesce(sum(amount) FILTER (WHERE entry_id IS NOT NULL), 0)
    FROM recorded
)
WHERE id = $run_id

-- name: start_return
-- What comes back before the bank has confirmed never left it, and is no part of the run's total.
WITH run AS (
    UPDATE payout_runs
    SET turn = turn + 1, due_at = now(), claimed_until = NULL,
        total = total - CASE WHEN state = 'sent' THEN $amount::numeric ELSE 0 END
    WHERE id = $run_id AND turn = $turn RETURNING state
)
UPDATE payouts
SET state = 'returning', return_request = $request_id, reason = $reason,
    left_the_bank = run.state <> 'sent'
FROM run WHERE id = $id

-- name: finish_return
UPDATE payouts SET state = 'returned', return_entry_id = $entry_id WHERE id = $id

-- name: payout
SELECT payouts.*, currency FROM payouts JOIN payout_runs ON payout_runs.id = run_id
WHERE payouts.id = $id

-- name: payouts
SELECT *, $currency::text AS currency FROM payouts
WHERE run_id = $run_id AND account > $after AND ($state::text IS NULL OR state = $state)
  AND ($account::text IS NULL OR account = $account)
ORDER BY account LIMIT $limit

-- name: has_runs
SELECT FROM payout_runs LIMIT 1

-- name: loose_ends
SELECT 'payout runs that have not cleared', count(*), min(id) FROM payout_runs
WHERE state <> 'cleared' AND created_at < $end AND stuck_at IS NULL
UNION ALL
-- A run that has cleared is due again when a payout comes back.
SELECT 'payout runs that are stuck', count(*), min(id) FROM payout_runs
WHERE stuck_at IS NOT NULL AND created_at < $end

-- name: payout_claims
-- A payout that is skipped and has an entry was taken back, because the bank's file did not have it.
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

-- name: run_claims
SELECT id AS place, id AS owner, format('the payout run %s', id) AS subject,
    bank AS account, -total AS amount, ARRAY[entry_id] AS entry_ids, NULL AS reference, created_at
FROM payout_runs WHERE id > $after AND entry_id IS NOT NULL
ORDER BY id LIMIT $limit
