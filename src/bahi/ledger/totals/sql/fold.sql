-- Clearing accounts, whose shard is -1, are in no group: in a snapshot, each pair of them sums to 0.

-- name: progress
SELECT greatest(head.seq - followers.seq, 0) AS lag, (
    SELECT count(*) = 1 AND bool_and(has_base AND NOT is_retired) FROM totals_editions
) AS is_settled
FROM head, followers WHERE name = 'totals'

-- name: take_follower
SELECT FROM followers WHERE name = 'totals' FOR UPDATE SKIP LOCKED

-- name: move_follower
-- Pruning waits for it.
UPDATE followers
SET seq = (SELECT coalesce(min(folded), 0) FROM totals_editions WHERE NOT is_retired)
WHERE name = 'totals'

-- name: settings
-- For the full join in `from_journal`.
SET LOCAL enable_hashjoin = on;
SET LOCAL work_mem = '32MB';

-- name: head
SELECT seq, (SELECT coalesce(max(version), 0) FROM charts) FROM head

-- name: editions
SELECT * FROM totals_editions WHERE NOT is_retired ORDER BY id

-- name: adopt
-- Adds prefixes to an edition. No row comes back if it has counted an account under a new one.
WITH new AS MATERIALIZED (
    SELECT prefix, last_account FROM totals_editions, unnest($prefixes::text[]) AS prefix
    WHERE id = $id AND prefix <> ALL (prefixes)
)
UPDATE totals_editions
SET prefixes = prefixes || ARRAY(SELECT prefix FROM new), chart_version = $chart_version
WHERE id = $id AND NOT EXISTS (
    SELECT FROM new, LATERAL (
        SELECT FROM accounts WHERE is_under(name, prefix) AND id + 0 <= new.last_account LIMIT 1
    ) AS counted
)
RETURNING id

-- name: begin
INSERT INTO totals_editions (prefixes, chart_version, origin, base, base_effective_at, folded)
VALUES (
    $prefixes, $chart_version, $origin, (SELECT through FROM pruned),
    (SELECT last_effective_at FROM pruned), (SELECT through FROM pruned))

-- name: last_account
SELECT last_account_at($through)

-- name: first_segments
SELECT split_part(name, ':', 1) AS segment FROM accounts
WHERE id > $counted AND id <= $last_account AND shard >= 0
GROUP BY segment HAVING split_part(name, ':', 1) <> ALL ($known::text[])
ORDER BY min(id) LIMIT $limit

-- name: from_checkpoints
-- OFFSET 0 keeps each look-up on its index. A plan made for an empty table would read them all.
WITH cells AS MATERIALIZED (
    SELECT cardinality($blocks::bigint[]) AS level, -1 AS after, '-infinity'::timestamptz AS period,
        0 AS first_seq, 0 AS last_seq,
        '-infinity'::timestamptz AS first_at, '-infinity'::timestamptz AS last_at,
        count(*) FILTER (WHERE shard = $shard) AS accounts,
        ($names::text[])[width_bucket(name, $starts::text[])] AS group_name, type, currency,
        coalesce(sum(kept.debits), 0) AS debits, coalesce(sum(kept.credits), 0) AS credits,
        coalesce(sum(kept.pending_debits), 0) AS pending_debits,
        coalesce(sum(kept.pending_credits), 0) AS pending_credits
    FROM accounts
    LEFT JOIN LATERAL (SELECT * FROM checkpoints WHERE account_id = id OFFSET 0) AS kept ON true
    WHERE id > $counted AND id <= $last_account AND shard >= 0
    GROUP BY group_name, type, currency
)

-- name: from_journal
-- Each account is looked up once, and in the order of its index.
WITH new_postings AS MATERIALIZED (
    SELECT seq, effective_at, account_id, amount FROM postings WHERE seq > $after AND seq <= $through
), touched AS MATERIALIZED (
    SELECT id, width_bucket(name, $starts::text[]) AS place, type, currency FROM accounts
    WHERE id = ANY (ARRAY(SELECT DISTINCT account_id FROM new_postings)) AND shard >= 0
), posted AS MATERIALIZED (
    SELECT min(seq) AS first_seq, max(seq) AS last_seq,
        min(effective_at) AS first_at, max(effective_at) AS last_at, place, type, currency,
        sum(amount) AS amount
    -- No plan can make a nested loop of a full join, whatever the statistics say.
    FROM new_postings FULL JOIN touched ON id = account_id
    GROUP BY (seq - 1) / (SELECT ($blocks::bigint[])[1]),
        date_bin((SELECT ($periods::interval[])[1]), effective_at, $origin),
        place, type, currency, amount > 0
), timeless AS (
    SELECT min(seq) AS first_seq, max(seq) AS last_seq,
        width_bucket(name, $starts) AS place, type, currency,
        count(*) FILTER (WHERE held = 0 AND shard = $shard) AS accounts,
        sum(held * greatest(amount, 0)) AS pending_debits,
        sum(held * greatest(-amount, 0)) AS pending_credits
    FROM (
        SELECT opened_seq AS seq, name, type, currency, shard, 0 AS held, 0 AS amount FROM accounts
        WHERE id > $counted AND id <= $last_account
        UNION ALL
        SELECT seq, account.*, CASE WHEN released THEN -1 ELSE 1 END, amount
        FROM reservations, LATERAL (
            SELECT name, type, currency, shard FROM accounts WHERE id = account_id OFFSET 0
        ) AS account
        WHERE seq > $after AND seq <= $through
    ) AS lines
    WHERE shard >= 0
    GROUP BY (seq - 1) / $blocks[1], place, type, currency
), parts AS (
    SELECT first_seq, last_seq, first_at, last_at, place, type, currency, 0 AS accounts,
        greatest(amount, 0) AS debits, greatest(-amount, 0) AS credits,
        0 AS pending_debits, 0 AS pending_credits
    FROM posted WHERE place IS NOT NULL
    UNION ALL
    SELECT first_seq, last_seq, '-infinity', '-infinity', place, type, currency, accounts,
        0, 0, pending_debits, pending_credits
    FROM timeless
), cells AS MATERIALIZED (
    SELECT level, (first_seq - 1) / size * size AS after, date_bin(width, first_at, $origin) AS period,
        min(first_seq) AS first_seq, max(last_seq) AS last_seq,
        min(first_at) AS first_at, max(last_at) AS last_at, sum(accounts) AS accounts,
        ($names::text[])[place] AS group_name, type, currency,
        sum(debits) AS debits, sum(credits) AS credits,
        sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits
    FROM parts, unnest($blocks, $periods) WITH ORDINALITY AS grid (size, width, level)
    GROUP BY level, after, period, group_name, type, currency
)

-- name: add
-- It follows either of the two above. Records are folded in order, so a cell's first stays first.
INSERT INTO group_totals AS old SELECT $id, * FROM cells
ON CONFLICT (edition, level, after, period, name, type, currency) DO UPDATE
SET last_seq = excluded.last_seq,
    first_at = least(old.first_at, excluded.first_at),
    last_at = greatest(old.last_at, excluded.last_at),
    accounts = old.accounts + excluded.accounts,
    debits = old.debits + excluded.debits, credits = old.credits + excluded.credits,
    pending_debits = old.pending_debits + excluded.pending_debits,
    pending_credits = old.pending_credits + excluded.pending_credits

-- name: advance
-- A pruning that was under way when the edition began may have taken rows that this step needed.
UPDATE totals_editions
SET prefixes = $prefixes, has_base = $has_base, last_account = $last_account, folded = $through,
    is_retired = is_retired OR (SELECT through FROM pruned) > $after
WHERE id = $id

-- name: retire_unfinished
-- All but the one that reads use.
UPDATE totals_editions SET is_retired = true
WHERE id > (SELECT min(id) FROM totals_editions WHERE NOT is_retired)

-- name: retire_overtaken
UPDATE totals_editions AS old SET is_retired = true
WHERE NOT is_retired AND EXISTS (
    SELECT FROM totals_editions
    WHERE id > old.id AND has_base AND NOT is_retired AND folded >= old.folded
)

-- name: retired
SELECT id FROM totals_editions WHERE is_retired

-- name: clear
WITH first AS (
    SELECT level, after, period FROM group_totals WHERE edition = $id
    ORDER BY level, after, period LIMIT $limit
), cleared AS (
    DELETE FROM group_totals
    WHERE edition = $id AND (level, after, period) <= (
        SELECT * FROM first ORDER BY level DESC, after DESC, period DESC LIMIT 1)
    RETURNING true
)
SELECT count(*) FROM cleared

-- name: forget
DELETE FROM totals_editions WHERE id = $id
