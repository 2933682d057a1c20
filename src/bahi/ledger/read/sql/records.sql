-- name: entries
SELECT * FROM entries WHERE seq = ANY ($seqs)

-- name: pruned
SELECT seq FROM unnest($seqs::bigint[]) AS asked (seq)
WHERE seq BETWEEN 1 AND (SELECT through FROM pruned)
  AND NOT EXISTS (SELECT FROM changes WHERE seq = asked.seq OFFSET 0)

-- name: lines
SELECT seq, part, name, currency, amount, lines.version, balance_after AS balance
FROM (
    SELECT seq, leg, account_id, amount, version, balance_after, 'posted' AS part FROM postings
    UNION ALL
    SELECT seq, leg, account_id, amount, version, balance_after,
        CASE WHEN released THEN 'released' ELSE 'reserved' END
    FROM reservations
) AS lines
JOIN accounts ON id = account_id
WHERE seq = ANY ($seqs)
ORDER BY seq, leg

-- name: states
SELECT asked.id, status, expires_at, authorised, captured, ended_by, forced, refunded,
    links.seq AS reversal_seq, links.created_at AS reversed_at
FROM unnest($ids::text[], $seqs::bigint[]) AS asked (id, seq)
LEFT JOIN holds ON holds.seq = asked.seq
LEFT JOIN refund_totals ON refund_totals.seq = asked.seq
LEFT JOIN links ON links.target_id = asked.id AND relation = 'reversal'

-- name: changes
SELECT * FROM changes WHERE seq = ANY ($seqs)

-- name: chart
SELECT subject FROM charts JOIN changes USING (seq)
WHERE version = coalesce($version, (SELECT max(version) FROM charts))

-- name: arrived
SELECT seq
FROM unnest($sources::smallint[], $times::timestamptz[], $seqs::bigint[])
    AS asked (source, decided_at, source_seq)
JOIN arrivals USING (source, decided_at, source_seq)
