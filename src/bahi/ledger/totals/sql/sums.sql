-- name: edition
-- Reading a record that is not folded costs about as much as reading an account. So while an
-- edition is far behind, the accounts are the shorter way.
SELECT id, prefixes, blocks, base, folded FROM totals_editions
WHERE has_base AND NOT is_retired AND folded >= (SELECT through FROM pruned)
  AND base <= $through AND coalesce(base_effective_at, '-infinity') < $earliest
  AND $through - folded <= greatest((SELECT max(id) FROM accounts), 10000)
ORDER BY folded DESC, id DESC LIMIT 1

-- name: cells
-- Each group's sums over the whole cells, and then the extent of each lowest cell that is cut.
WITH RECURSIVE cells AS (
    SELECT $top::integer + 1 AS level, -1::bigint AS after, '-infinity'::timestamptz AS period,
        0::bigint AS first_seq, 9223372036854775807 AS last_seq,
        '-infinity'::timestamptz AS first_at, 'infinity'::timestamptz AS last_at, false AS is_whole
    UNION ALL
    SELECT outer_cell.level - 1, inner_cell.*
    FROM cells AS outer_cell, LATERAL (
        SELECT after, period, min(first_seq), max(last_seq), min(first_at), max(last_at),
            max(last_seq) <= $folded AND max(last_at) < $before
        FROM group_totals
        WHERE edition = $id AND level = outer_cell.level - 1
          AND after >= outer_cell.after AND after < least(outer_cell.last_seq, $folded)
          AND period >= outer_cell.period AND period <= least(outer_cell.last_at, $before)
        GROUP BY after, period
        HAVING min(first_seq) <= $folded AND min(first_at) < $before
    ) AS inner_cell
    WHERE NOT outer_cell.is_whole AND outer_cell.level > 1
)
SELECT true AS is_whole, name, type, currency, sum(accounts) AS accounts,
    sum(debits) AS debits, sum(credits) AS credits,
    sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits,
    NULL AS first_seq, NULL AS last_seq, NULL AS first_at
FROM cells, LATERAL (
    SELECT * FROM group_totals
    WHERE (edition, level, after, period) = ($id, cells.level, cells.after, cells.period) OFFSET 0
) AS parts
WHERE is_whole
GROUP BY name, type, currency
UNION ALL
SELECT false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, first_seq, last_seq, first_at
FROM cells WHERE NOT is_whole AND level = 1

-- name: lines
-- OFFSET 0 keeps each look-up on its index, whatever the statistics say.
WITH lines (account_id, opened, debits, credits, pending_debits, pending_credits) AS (
    SELECT account_id, 0, greatest(amount, 0), greatest(-amount, 0), 0, 0
    FROM unnest($aboves::bigint[], $throughs::bigint[], $froms::timestamptz[], $ends::timestamptz[])
        AS span (above, through, start, until),
        LATERAL (
            SELECT account_id, effective_at, amount FROM postings
            WHERE seq > above AND seq <= through OFFSET 0
        ) AS posting
    WHERE effective_at >= start AND effective_at < until
    UNION ALL
    SELECT id, 0, debits, credits, 0, 0
    FROM unnest($archived_ids::integer[], $archived_debits::numeric[], $archived_credits::numeric[])
        AS archived (id, debits, credits)
    UNION ALL
    SELECT id, 1, 0, 0, 0, 0 FROM accounts
    WHERE id > (SELECT last_account_at($folded)) AND id <= (SELECT last_account_at($horizon))
    UNION ALL
    SELECT account_id, 0, 0, 0, held * greatest(amount, 0), held * greatest(-amount, 0)
    FROM reservations, LATERAL (SELECT CASE WHEN released THEN -1 ELSE 1 END) AS _ (held)
    WHERE $with_pending AND seq > $folded AND seq <= $horizon
      AND (seq <= $through OR seq = ANY ($late_arrivals))
    UNION ALL
    -- What is set aside for a saga is pending too: its legs, beyond those that it releases.
    SELECT (SELECT id FROM accounts WHERE name = account), 0, 0, 0,
        is_debit::integer * amount, (NOT is_debit)::integer * amount
    FROM (
        SELECT leg ->> 0 AS account, (leg ->> 1)::numeric > 0 AS is_debit,
            sum(abs((leg ->> 1)::numeric) * CASE effect WHEN 'release' THEN -1 ELSE 1 END) AS amount
        FROM reserves, unnest('{post, reserve, release}'::text[]) AS effect,
            json_array_elements(reserve -> 'demand' -> effect) AS leg
        GROUP BY saga, account, is_debit
    ) AS set_aside
    WHERE $with_pending AND amount > 0
), by_account AS (
    SELECT account_id, sum(opened) AS opened, sum(debits) AS debits, sum(credits) AS credits,
        sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits
    FROM lines GROUP BY account_id
)
SELECT width_bucket(name, $starts::text[]) AS place, type, currency,
    sum(CASE WHEN shard = $shard THEN opened ELSE 0 END) AS accounts,
    sum(debits) AS debits, sum(credits) AS credits,
    sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits
FROM by_account, LATERAL (
    SELECT name, type, currency, shard FROM accounts
    WHERE id = account_id AND shard >= 0 AND opened_seq <= $horizon OFFSET 0
) AS account
GROUP BY place, type, currency
