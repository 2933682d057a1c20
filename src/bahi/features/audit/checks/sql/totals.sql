-- Checks of one edition of the totals. A cell's place is the first record of its block.

-- name: editions
-- `old` is the end of the last block that has a pruned record, as far as that is folded.
SELECT id, prefixes, blocks, periods, origin, folded, old, least(old, folded) AS old_folded,
    last_account_at(least(old, folded)) + 1 AS last_old_account
FROM totals_editions, LATERAL (SELECT ($pruned + blocks[1] - 1) / blocks[1] * blocks[1]) AS _ (old)
WHERE has_base AND NOT is_retired AND folded >= $pruned

-- name: grouped
WITH grouped AS NOT MATERIALIZED (
    SELECT id, opened_seq, (shard = $shard)::integer AS is_own, type, currency, CASE
        WHEN $prefixes::jsonb ? name THEN name
        ELSE coalesce((
            SELECT max(above) || ':'
            FROM string_to_array(name, ':') AS segments, generate_subscripts(segments, 1) AS depth,
                array_to_string(segments[:depth], ':') AS above
            WHERE $prefixes::jsonb ? above
        ), '')
    END AS group_name
    FROM accounts WHERE shard >= 0
), grid AS (
    SELECT level::integer, size, width
    FROM unnest($blocks::bigint[], $periods::interval[]) WITH ORDINALITY AS _ (size, width, level)
)

-- name: from_lines
, span AS MATERIALIZED (
    SELECT level, size, width, greatest(($low + size - 2) / size * size, $old) AS first_after,
        ($high + size - 1) / size * size AS until
    FROM grid WHERE level = 1
), lines AS (
    SELECT account_id, seq, effective_at, 0 AS opened, amount AS posted, 0 AS pending, 0 AS way
    FROM postings
    WHERE seq > (SELECT first_after FROM span) AND seq <= (SELECT least(until, $folded) FROM span)
    UNION ALL
    SELECT account_id, seq, '-infinity', 0, 0, amount, 1 - 2 * released::integer
    FROM reservations
    WHERE seq > (SELECT first_after FROM span) AND seq <= (SELECT least(until, $folded) FROM span)
    UNION ALL
    -- With one more id at each end, so that the function only says where to look.
    SELECT id, opened_seq, '-infinity', 1, 0, 0, 0 FROM accounts, span
    WHERE id BETWEEN (SELECT last_account_at(first_after) FROM span)
        AND (SELECT last_account_at(until) + 1 FROM span)
      AND opened_seq > first_after AND opened_seq <= least(until, $folded)
), by_account AS (
    SELECT account_id, seq - 1 - (seq - 1) % size AS after,
        date_bin(width, effective_at, $origin) AS period,
        min(seq) AS first_seq, max(seq) AS last_seq,
        min(effective_at) AS first_at, max(effective_at) AS last_at, sum(opened) AS opened,
        sum(posted) FILTER (WHERE posted > 0) AS debits,
        -sum(posted) FILTER (WHERE posted < 0) AS credits,
        sum(way * pending) FILTER (WHERE pending > 0) AS pending_debits,
        -sum(way * pending) FILTER (WHERE pending < 0) AS pending_credits
    FROM lines, span GROUP BY 1, 2, 3
), truth AS MATERIALIZED (
    SELECT 1 AS level, after, period, group_name AS name, type, currency,
        min(first_seq), max(last_seq), min(first_at) AS first_at, max(last_at) AS last_at,
        sum(opened * is_own), coalesce(sum(debits), 0) AS debits, coalesce(sum(credits), 0) AS credits,
        coalesce(sum(pending_debits), 0) AS pending_debits,
        coalesce(sum(pending_credits), 0) AS pending_credits
    FROM by_account, LATERAL (SELECT * FROM grouped WHERE id = account_id OFFSET 0) AS account
    GROUP BY after, period, group_name, type, currency
)

-- name: from_level_below
, span AS MATERIALIZED (
    SELECT level, size, width, ($low + size - 2) / size * size AS first_after,
        ($high + size - 1) / size * size AS until
    FROM grid WHERE level > 1
), truth AS MATERIALIZED (
    SELECT span.level, after - after % size AS after, date_bin(width, period, $origin) AS period,
        name, type, currency,
        min(first_seq), max(last_seq), min(first_at) AS first_at, max(last_at) AS last_at,
        sum(accounts), sum(debits) AS debits, sum(credits) AS credits,
        sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits
    FROM span, LATERAL (
        SELECT * FROM group_totals
        WHERE edition = $id AND level = span.level - 1 AND after >= first_after AND after < until
        OFFSET 0
    ) AS below
    GROUP BY 1, 2, 3, name, type, currency
)

-- name: differences
, kept AS MATERIALIZED (
    SELECT cell.* FROM span, LATERAL (
        SELECT level, after, period, name, type, currency, first_seq, last_seq, first_at, last_at,
            accounts, debits, credits, pending_debits, pending_credits
        FROM group_totals
        WHERE edition = $id AND level = span.level AND after >= first_after AND after < until
        OFFSET 0
    ) AS cell
)
SELECT DISTINCT ON (after) after + 1 AS place, after + 1 AS seq, format(
    'the totals of %s (%s, %s) at level %s, from record %s on, differ from what they span',
    coalesce(nullif(name, ''), 'other accounts'), type, currency, level, after + 1) AS detail
FROM ((TABLE kept EXCEPT TABLE truth) UNION ALL (TABLE truth EXCEPT TABLE kept)) AS unlike
ORDER BY after, level, name, type, currency

-- name: pruned_cells
-- The fewest cells that span the records up to $old. The base is among those of the top level.
SELECT name AS group_name, type, currency, sum(accounts) AS accounts,
    sum(debits) AS debits, sum(credits) AS credits,
    sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits
FROM (
    SELECT level, $old - $old % size AS until,
        coalesce($old - $old % lead(size) OVER (ORDER BY level), -1) AS first_after
    FROM grid
) AS span, LATERAL (
    SELECT * FROM group_totals
    WHERE edition = $id AND level = span.level AND after >= first_after AND after < until OFFSET 0
) AS cell
GROUP BY name, type, currency

-- name: rest_of_last_block
SELECT group_name, type, currency, 0 AS accounts,
    sum(greatest(posted, 0)) AS debits, -sum(least(posted, 0)) AS credits,
    sum(way * greatest(pending, 0)) AS pending_debits, -sum(way * least(pending, 0)) AS pending_credits
FROM (
    SELECT account_id, seq, amount AS posted, 0 AS pending, 0 AS way FROM postings
    UNION ALL
    SELECT account_id, seq, 0, amount, 1 - 2 * released::integer FROM reservations
) AS lines, LATERAL (SELECT * FROM grouped WHERE id = account_id OFFSET 0) AS account
WHERE seq > $pruned AND seq <= $old_folded
GROUP BY group_name, type, currency

-- name: checkpoints
SELECT group_name, type, currency, sum(is_own) AS accounts,
    coalesce(sum(debits), 0) AS debits, coalesce(sum(credits), 0) AS credits,
    coalesce(sum(pending_debits), 0) AS pending_debits,
    coalesce(sum(pending_credits), 0) AS pending_credits
FROM grouped
LEFT JOIN LATERAL (SELECT * FROM checkpoints WHERE account_id = id OFFSET 0) AS kept ON true
WHERE id BETWEEN $low AND $high AND opened_seq <= $old_folded
GROUP BY group_name, type, currency
