-- Clearing accounts, whose shard is -1, are left out: in a snapshot, each pair of them sums to 0.

-- name: trial_accounts
-- totals() is most of the cost, so it is spared where the counters give the answer.
WITH rows AS MATERIALIZED (
    SELECT prefix, type, currency,
        coalesce(sum(opening.debits - opening.credits), 0) AS opening,
        sum(coalesce(closing.debits, account.debits)) - coalesce(sum(opening.debits), 0) AS debits,
        sum(coalesce(closing.credits, account.credits)) - coalesce(sum(opening.credits), 0) AS credits
    FROM accounts_with_state AS account
    CROSS JOIN LATERAL (
        SELECT CASE WHEN $depth = 1 THEN split_part(name, ':', 1)
            ELSE array_to_string((string_to_array(name, ':'))[:$depth], ':') END
    ) AS _ (prefix)
    LEFT JOIN LATERAL (
        SELECT * FROM totals(state, $start::timestamptz, $through, $late_arrivals, $archived_start)
        WHERE $start IS NOT NULL AND last_seq > 0 OFFSET 0
    ) AS opening ON true
    LEFT JOIN LATERAL (
        SELECT *
        FROM totals(state, coalesce($end::timestamptz, 'infinity'), $through, $late_arrivals, $archived_end)
        WHERE last_seq > $through OR last_effective_at >= $end OFFSET 0
    ) AS closing ON true
    WHERE shard >= 0 AND opened_seq <= $horizon AND ($prefix::text IS NULL OR is_under(name, $prefix))
      AND is_reached(name, $reach) AND name >= $lowest AND name < $beyond

-- name: only_branches
      AND currency = $currency AND id = ANY (ARRAY(
          SELECT id FROM unnest($starts::text[], $untils::text[]) AS branch (start, until),
              LATERAL (SELECT id FROM accounts WHERE name >= start AND name < until OFFSET 0) AS _
      ))

-- name: trial_balance
-- Debits are positive. Each currency's total is a row with no prefix; those come first.
    GROUP BY prefix, type, currency
)
(
    SELECT NULL AS prefix, NULL AS type, currency,
        sum(opening) AS opening, sum(debits) AS debits, sum(credits) AS credits
    FROM rows GROUP BY currency ORDER BY currency
)
UNION ALL
(
    SELECT * FROM rows
    WHERE (currency, prefix, type COLLATE "C") > ($after_currency, $after_prefix, $after_type)
    ORDER BY currency, prefix, type COLLATE "C" LIMIT $limit
)

-- name: next_names
SELECT name
FROM unnest($starts::text[], $untils::text[]) WITH ORDINALITY AS ranges (start, until, number),
    LATERAL (
        SELECT name FROM accounts
        WHERE name >= start AND name < until
          AND currency = $currency AND shard >= 0 AND opened_seq <= $horizon
        ORDER BY name LIMIT $limit
    ) AS first
ORDER BY number, name LIMIT $limit

-- name: totals
SELECT currency, count(*) FILTER (WHERE shard = $shard) AS accounts,
    bool_and(type NOT IN ('asset', 'expense')) AS credit_normal,
    sum(posted.debits - posted.credits) AS net_debits,
    sum(pending_debits - coalesce(later.debits, 0)) AS pending_debits,
    sum(pending_credits - coalesce(later.credits, 0)) AS pending_credits
FROM accounts_with_state
LEFT JOIN (
    SELECT account_id AS id,
        sum(sign * greatest(amount, 0)) AS debits, sum(sign * greatest(-amount, 0)) AS credits
    FROM reservations, LATERAL (SELECT CASE WHEN released THEN -1 ELSE 1 END) AS _ (sign)
    WHERE $is_now AND seq > $through AND seq <> ALL ($late_arrivals)
    GROUP BY account_id
) AS later USING (id),
    totals(state, coalesce($before::timestamptz, 'infinity'), $through, $late_arrivals, $archived) AS posted
WHERE shard >= 0 AND opened_seq <= $horizon AND ($prefix::text IS NULL OR is_under(name, $prefix))
  AND (fx OR NOT $only_fx) AND is_reached(name, $reach) AND name >= $lowest AND name < $beyond
GROUP BY currency
