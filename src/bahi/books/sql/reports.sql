-- name: last_record
SELECT seq_before(coalesce($known_before::timestamptz, 'infinity')) AS seq

-- name: trial_balance
-- Debits are positive. Each currency's total is a row with no prefix; those come first.
WITH rows AS MATERIALIZED (
    SELECT prefix, type, currency,
        sum(opening.debits - opening.credits) AS opening,
        sum(closing.debits - opening.debits) AS debits,
        sum(closing.credits - opening.credits) AS credits
    FROM accounts,
        LATERAL (SELECT array_to_string((string_to_array(name, ':'))[:$depth], ':')) AS _ (prefix),
        totals(accounts, coalesce($start::timestamptz, '-infinity'), $through) AS opening,
        totals(accounts, coalesce($end::timestamptz, 'infinity'), $through) AS closing
    WHERE opened_seq <= $through AND ($prefix::text IS NULL OR is_under(name, $prefix))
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
SELECT currency, count(*) AS accounts,
    bool_and(type NOT IN ('asset', 'expense')) AS credit_normal,
    sum(posted.debits - posted.credits) AS net_debits,
    sum(pending_debits) AS pending_debits, sum(pending_credits) AS pending_credits
FROM seq_before(coalesce($known_before::timestamptz, 'infinity')) AS through,
    accounts,
    totals(accounts, coalesce($before::timestamptz, 'infinity'), through) AS posted
WHERE opened_seq <= through AND ($prefix::text IS NULL OR is_under(name, $prefix))
  AND (fx OR NOT $only_fx) AND is_reached(name, $reach)
GROUP BY currency ORDER BY currency
