-- name: busy_accounts
-- Accounts with work to do: enough new postings for an anchor, or some that were back-dated.
SELECT account_id, is_due, last_late_seq > $after AS has_late
FROM (
    SELECT account_id, bool_or(version % $size = 0) AS is_due
    FROM (
        SELECT seq, account_id, version FROM postings
        UNION ALL
        SELECT seq, account_id, version FROM reservations
    ) AS lines
    WHERE seq > $after AND seq <= $through AND version >= $size
    GROUP BY account_id
) AS touched
JOIN accounts ON id = account_id
WHERE is_due OR last_late_seq > $after

-- name: add_late
-- Add each posting to the anchors that span its place, one at each level, if there are any yet.
UPDATE anchors
SET postings = postings + late.count,
    debits = anchors.debits + late.debits, credits = anchors.credits + late.credits,
    max_seq = late.max_seq
FROM (
    SELECT account_id, level, until_at, until_seq, count(*), max(seq) AS max_seq,
        sum(greatest(amount, 0)) AS debits, sum(greatest(-amount, 0)) AS credits
    FROM postings AS posting,
        LATERAL generate_series(
            0, (SELECT max(level) FROM anchors WHERE account_id = posting.account_id)) AS depth,
        LATERAL (
            SELECT level, until_at, until_seq FROM anchors
            WHERE account_id = posting.account_id AND level = depth
              AND (until_at, until_seq) > (posting.effective_at, posting.seq)
            ORDER BY until_at, until_seq LIMIT 1
        ) AS spanning
    WHERE seq > $after AND seq <= $through AND account_id + 0 IN (SELECT unnest($ids::bigint[]))
    GROUP BY account_id, level, until_at, until_seq
) AS late
WHERE (anchors.account_id, anchors.level, anchors.until_at, anchors.until_seq)
    = (late.account_id, late.level, late.until_at, late.until_seq)
RETURNING anchors.*

-- name: remove
DELETE FROM anchors
WHERE (account_id, level, until_at, until_seq) = ($account_id, $level, $until_at, $until_seq)

-- name: last
SELECT until_at, until_seq FROM anchors WHERE account_id = $account_id AND level = $level
ORDER BY until_at DESC, until_seq DESC LIMIT 1

-- name: cut
-- Cut a stretch of a statement into anchors of about $size postings, from the level below.
WITH parts AS (
    SELECT effective_at AS at, seq, seq AS min_seq, seq AS max_seq, 1::bigint AS postings,
        greatest(amount, 0) AS debits, greatest(-amount, 0) AS credits
    FROM postings
    WHERE $level = 0 AND account_id = $account_id AND seq <= $through
      AND (effective_at, seq) > ($after_at, $after_seq)
      AND (effective_at, seq) <= ($until_at, $until_seq)
    UNION ALL
    SELECT until_at, until_seq, min_seq, max_seq, postings, debits, credits
    FROM anchors
    WHERE account_id = $account_id AND level = $level - 1
      AND (until_at, until_seq) > ($after_at, $after_seq)
      AND (until_at, until_seq) <= ($until_at, $until_seq)
), numbered AS (
    SELECT *,
        (sum(postings) OVER (ORDER BY at, seq)::bigint - 1) / $size AS number,
        sum(postings) OVER ()::bigint / $size AS whole_anchors
    FROM parts
), cuts AS (
    SELECT max(at) AS at, (max(ARRAY[extract(epoch FROM at), seq]))[2]::bigint AS seq,
        min(min_seq) AS min_seq, max(max_seq) AS max_seq,
        sum(postings) AS postings, sum(debits) AS debits, sum(credits) AS credits
    FROM numbered
    -- What is left over joins the last anchor. At the statement's end, it waits for more instead.
    WHERE number < whole_anchors OR NOT $open_ended
    GROUP BY least(number, whole_anchors - 1)
)
INSERT INTO anchors
SELECT $account_id, $level, lag(at, 1, $after_at) OVER run, lag(seq, 1, $after_seq) OVER run, *
FROM cuts
WINDOW run AS (ORDER BY at, seq)
RETURNING true
