-- Clearing accounts, whose shard is -1, are left out: at a cut, each pair of them sums to 0.

-- name: trial_balance
-- Debits are positive. Each currency's total is a row with no prefix; those come first.
WITH rows AS MATERIALIZED (
    SELECT prefix, type, currency,
        sum(opening.debits - opening.credits) AS opening,
        sum(closing.debits - opening.debits) AS debits,
        sum(closing.credits - opening.credits) AS credits
    FROM accounts_with_state,
        LATERAL (SELECT array_to_string((string_to_array(name, ':'))[:$depth], ':')) AS _ (prefix),
        totals(state, coalesce($start::timestamptz, '-infinity'), $through, $strays, $archived_start)
            AS opening,
        totals(state, coalesce($end::timestamptz, 'infinity'), $through, $strays, $archived_end)
            AS closing
    WHERE shard >= 0 AND opened_seq <= $horizon AND ($prefix::text IS NULL OR is_under(name, $prefix))
      AND is_reached(name, $reach)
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
    WHERE $is_now AND seq > $through AND seq <> ALL ($strays)
    GROUP BY account_id
) AS later USING (id),
    totals(state, coalesce($before::timestamptz, 'infinity'), $through, $strays, $archived) AS posted
WHERE shard >= 0 AND opened_seq <= $horizon AND ($prefix::text IS NULL OR is_under(name, $prefix))
  AND (fx OR NOT $only_fx) AND is_reached(name, $reach)
GROUP BY currency
