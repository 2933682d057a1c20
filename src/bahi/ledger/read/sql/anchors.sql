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
    WHERE seq > $after AND seq <= $through AND account_id + 0 IN (SELECT unnest($ids::integer[]))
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
-- Divide a stretch of a statement into anchors of about $size postings, from the level below.
WITH parts AS (
    SELECT effective_at AS at, seq, seq AS min_seq, seq AS max_seq, 1 AS postings,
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
), counted AS (
    SELECT *, sum(postings) OVER (ORDER BY at, seq)::bigint AS so_far FROM parts
), cuts AS (
    SELECT max(at) AS at, (max(ARRAY[so_far, seq]))[2] AS seq,
        min(min_seq) AS min_seq, max(max_seq) AS max_seq,
        sum(postings) AS postings, sum(debits) AS debits, sum(credits) AS credits
    FROM counted GROUP BY (so_far - 1) / $size::bigint
), linked AS (
    SELECT *, lag(at, 1, $after_at) OVER run AS after_at,
        lag(seq, 1, $after_seq) OVER run AS after_seq,
        lead(true) OVER run AS has_next
    FROM cuts WINDOW run AS (ORDER BY at, seq)
)
INSERT INTO anchors
-- A stretch that is cut again keeps its end, though the posting that was there may be pruned.
SELECT $account_id, $level, after_at, after_seq,
    CASE WHEN has_next THEN at ELSE $until_at END, CASE WHEN has_next THEN seq ELSE $until_seq END,
    min_seq, max_seq, postings, debits, credits
FROM linked
WHERE has_next OR NOT $open_ended  -- The end of the statement waits for more postings.
RETURNING true
