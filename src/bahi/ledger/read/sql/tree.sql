-- name: branches
-- A branch is a range of names: `wallet:` up to `wallet;`, or one account's name up to the same
-- with a space. Each is found by one probe past the last, however many accounts that had.
WITH RECURSIVE branches (start, until) AS (
    SELECT NULL::text COLLATE "C", $start::text COLLATE "C"
    UNION ALL
    SELECT stem || CASE WHEN stem = name THEN '' ELSE ':' END,
        stem || CASE WHEN stem = name THEN ' ' ELSE ';' END
    FROM branches,
        LATERAL (
            SELECT name FROM accounts
            WHERE name >= until AND name < $end AND shard >= 0 AND is_reached(name, $reach)
            ORDER BY name LIMIT 1
        ) AS first,
        LATERAL (SELECT array_to_string((string_to_array(name, ':'))[:$depth], ':')) AS _ (stem)
)
SELECT start, until FROM branches WHERE start IS NOT NULL LIMIT $limit

-- name: totals
-- Of the branches that have no totals of their own.
SELECT start AS branch, sums.*
FROM unnest($starts::text[], $untils::text[]) AS branches (start, until), LATERAL (
    SELECT type, currency,
        count(*) FILTER (WHERE shard = $shard) AS accounts, sum(debits) - sum(credits) AS net_debits
    FROM accounts
    WHERE name >= start AND name < until AND shard >= 0 AND is_reached(name, $reach)
    GROUP BY type, currency
) AS sums
