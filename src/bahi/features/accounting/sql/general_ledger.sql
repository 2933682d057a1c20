-- name: earliest
SELECT least(
    (SELECT min(effective_at) FROM entries), (SELECT min(first_effective_at) FROM pruned_files))

-- name: postings
-- It sums a range of a journal by account and day, less what earlier exports had. A day is
-- an index of `starts`. It is null for what must wait, being effective too late or not in the snapshot.
-- Clearing accounts, whose shard is -1, are left out: in a snapshot, each pair of them sums to 0.
SELECT name, type, currency, day, first_seq, postings, sums.debits, sums.credits
FROM (
    SELECT account_id,
        CASE WHEN effective_at < $end AND (seq <= $through OR seq = ANY ($late_arrivals))
            THEN width_bucket(effective_at, $starts::timestamptz[]) - 1
        END AS day,
        min(seq) AS first_seq, count(*) AS postings,
        sum(greatest(amount, 0)) AS debits, sum(greatest(-amount, 0)) AS credits
    FROM postings
    WHERE seq > $after AND seq <= $until
      AND NOT (effective_at < $old_end AND (seq <= $old_through OR seq = ANY ($old_late_arrivals)))
    GROUP BY account_id, day
) AS sums
JOIN accounts ON id = account_id
WHERE shard >= 0

-- name: add
INSERT INTO gl_exports (number, through, created_by, chart_version, reaches, totals, uncoded, lines)
VALUES ($number, $through, $by, $chart_version, $reaches, $totals, $uncoded, $lines)
ON CONFLICT DO NOTHING
RETURNING number

-- name: list
SELECT number, through, created_at, created_by, chart_version, reaches, totals, uncoded
FROM gl_exports WHERE number < $below ORDER BY number DESC LIMIT $limit

-- name: numbered
SELECT * FROM gl_exports WHERE number = $number

-- name: of_day
SELECT * FROM gl_exports WHERE through = $through
