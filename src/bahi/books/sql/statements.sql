-- name: period
SELECT through, opening.debits - opening.credits AS opening,
    closing.debits - closing.credits AS closing
FROM accounts,
    seq_before(coalesce($known_before::timestamptz, 'infinity')) AS through,
    totals(accounts, coalesce($start::timestamptz, '-infinity'), through) AS opening,
    totals(accounts, coalesce($end::timestamptz, 'infinity'), through) AS closing
WHERE id = $account_id

-- name: oldest_first
SELECT * FROM postings
WHERE account_id = $account_id AND seq <= $through AND effective_at < $end
  AND (effective_at, seq) >= ($at, $seq) AND (effective_at, seq, leg) > ($at, $seq, $leg)
ORDER BY effective_at, seq, leg LIMIT $limit

-- name: newest_first
SELECT * FROM postings
WHERE account_id = $account_id AND seq <= $through AND effective_at >= $start
  AND (effective_at, seq) <= ($at, $seq) AND (effective_at, seq, leg) < ($at, $seq, $leg)
ORDER BY effective_at DESC, seq DESC, leg DESC LIMIT $limit

-- name: restated
SELECT earlier, later, was.debits - was.credits AS was, became.debits - became.credits AS became
FROM accounts,
    seq_before($first_known_before) AS earlier,
    seq_before(coalesce($known_before::timestamptz, 'infinity')) AS later,
    totals(accounts, $end, earlier) AS was,
    totals(accounts, $end, later) AS became
WHERE id = $account_id

-- name: restating
SELECT * FROM postings
WHERE account_id = $account_id AND effective_at < $end
  AND seq BETWEEN $seq AND $through AND (seq, leg) > ($seq, $leg)
ORDER BY seq, leg LIMIT $limit

-- name: with_entries
-- Follows `WITH lines AS (one of the queries above)`. LATERAL keeps the lines in their order.
SELECT lines.seq, leg, amount, lines.effective_at, entry.*
FROM lines, LATERAL (
    SELECT created_at, type, kind, reference, metadata FROM entries WHERE seq = lines.seq OFFSET 0
) AS entry
