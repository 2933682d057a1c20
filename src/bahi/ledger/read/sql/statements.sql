-- name: period
SELECT opening.debits - opening.credits AS opening, closing.debits - closing.credits AS closing
FROM accounts_with_state,
    totals(state, coalesce($start::timestamptz, '-infinity'), $through, $late_arrivals, $archived_start)
        AS opening,
    totals(state, coalesce($end::timestamptz, 'infinity'), $through, $late_arrivals, $archived_end)
        AS closing
WHERE id = $account_id

-- name: oldest_first
SELECT * FROM postings
WHERE account_id = $account_id AND effective_at < $end
  AND seq > $pruned AND seq <= $horizon AND (seq <= $through OR seq = ANY ($late_arrivals))
  AND (effective_at, seq) >= ($at, $seq) AND (effective_at, seq, leg) > ($at, $seq, $leg)
ORDER BY effective_at, seq, leg LIMIT $limit

-- name: newest_first
SELECT * FROM postings
WHERE account_id = $account_id AND effective_at >= $start
  AND seq > $pruned AND seq <= $horizon AND (seq <= $through OR seq = ANY ($late_arrivals))
  AND (effective_at, seq) <= ($at, $seq) AND (effective_at, seq, leg) < ($at, $seq, $leg)
ORDER BY effective_at DESC, seq DESC, leg DESC LIMIT $limit

-- name: restating
SELECT * FROM postings
WHERE account_id = $account_id AND effective_at < $end
  AND seq > $pruned AND seq BETWEEN $seq AND $horizon AND (seq, leg) > ($seq, $leg)
  AND (seq <= $through OR seq = ANY ($late_arrivals)) AND seq <> ALL ($known_late)
ORDER BY seq, leg LIMIT $limit

-- name: with_entries
-- Follows `WITH lines AS (one of the queries above)`. LATERAL keeps the lines in their order.
SELECT $shard::integer AS shard, lines.seq, leg, amount, lines.effective_at, entry.*
FROM lines, LATERAL (
    SELECT created_at, origin, type, kind, reference, metadata FROM entries
    WHERE seq = lines.seq OFFSET 0
) AS entry
