-- A matching rule proposes groups of items in `work` that may belong together. `make` follows each
-- rule, and alone decides whether a group is a match.

-- name: make
-- Both sides must come to the same, within the days, and no two may have been parted.
, sound AS (
    SELECT min(id) AS match, array_agg(id) AS ids FROM candidates GROUP BY candidate
    HAVING count(*) > 1
       AND abs(sum(CASE WHEN is_ours THEN amount ELSE -amount END)) <= $tolerance::numeric
       AND ($one_sided OR bool_or(is_ours) AND NOT bool_and(is_ours))
       AND coalesce(
           max(day) FILTER (WHERE corrects IS NULL AND is_ours) - min(day) FILTER (WHERE NOT is_ours) <= $days
           AND max(day) FILTER (WHERE NOT is_ours) - min(day) FILTER (WHERE corrects IS NULL AND is_ours) <= $days,
           true)
       AND (count(apart) < 2 OR $name = 'resolved')
), made AS (
    INSERT INTO recon_matches (item, match, pairing, rule)
    SELECT unnest(ids) AS item, match, $pairing, $name FROM sound ORDER BY item
    RETURNING item
)
DELETE FROM work USING made WHERE id = item

-- name: resolved
-- A case's items, with the entry that an operator made for it.
WITH candidates AS (
    SELECT work.*, resolved.id AS candidate
    FROM recon_cases AS resolved
    JOIN recon_postings AS adjusting USING (source, entry_id),
    unnest(items || adjusting.id) AS item
    JOIN work ON work.id = item
    WHERE source = $source AND closed_at IS NULL
)

-- name: reversed
WITH candidates AS (
    SELECT work.*, reversal.id AS candidate
    FROM work AS reversal, unnest(ARRAY[reversal.id, reversal.corrects]) AS item
    JOIN work ON work.id = item
    WHERE reversal.corrects IS NOT NULL
)

-- name: rebooked
-- An entry that was reversed after its match, and then made again.
WITH candidates AS (
    SELECT *, concat_ws('|', key, sign) AS candidate FROM work
    WHERE is_ours AND key IN (
        SELECT key FROM work WHERE corrects IS NOT NULL
        EXCEPT SELECT key FROM work WHERE NOT is_ours
    )
)

-- name: same_day
WITH candidates AS (
    SELECT *, concat_ws('|', key, amount, day - '2000-01-01', row_number() OVER alike) AS candidate
    FROM work WHERE key IS NOT NULL
    WINDOW alike AS (PARTITION BY key, amount, day, is_ours ORDER BY id)
)

-- name: in_date_order
-- Items with one key and amount pair off by date, from the oldest or from the newest.
WITH candidates AS (
    SELECT *, concat_ws('|', key, amount, row_number() OVER alike) AS candidate
    FROM work WHERE key IN (SELECT key FROM work WHERE NOT is_ours)
    WINDOW alike AS (PARTITION BY key, amount, is_ours ORDER BY (day - '2000-01-01') * $direction, id)
)

-- name: key_and_sign
WITH candidates AS (
    SELECT *, concat_ws('|', key, sign) AS candidate FROM work
    WHERE key IN (SELECT key FROM work WHERE NOT is_ours)
)

-- name: key
WITH candidates AS (
    SELECT *, key AS candidate FROM work WHERE key IN (SELECT key FROM work WHERE NOT is_ours)
)

-- name: several_keys
-- A line that names several items of ours, which no other line names.
WITH claims AS (
    SELECT recon_key(name, $is_bank) AS key, min(id) AS candidate
    FROM work JOIN theirs USING (id), unnest(names) AS name
    WHERE key IS NOT NULL
    GROUP BY 1 HAVING min(id) = max(id)
), candidates AS (
    SELECT work.*, candidate FROM work JOIN claims USING (key) WHERE is_ours
    UNION ALL
    SELECT *, id FROM work WHERE NOT is_ours AND key IS NOT NULL
)

-- name: clusters
-- Items that no reference ties, alone or a batch at a time. A cluster is those of one amount whose
-- days are near each other's, so any of them could be the counterpart of any other.
WITH loose AS (
    SELECT *, CASE WHEN $by_batch AND batch IS NOT NULL THEN is_ours || batch ELSE id::text END AS bundle
    FROM work
    WHERE NOT is_copy AND NOT EXISTS (SELECT FROM work AS line WHERE NOT is_ours AND key = work.key)
), bundles AS (
    SELECT bundle, min(id) AS first, bool_or(is_ours) AS is_ours, sum(amount) AS total, max(day) AS day
    FROM loose GROUP BY bundle
), spaced AS (
    SELECT *, day - lag(day) OVER (PARTITION BY total ORDER BY day) AS pause FROM bundles
), clustered AS (
    SELECT *, concat_ws('|', total, count(*) FILTER (WHERE pause > $days) OVER earlier) AS cluster
    FROM spaced WINDOW earlier AS (PARTITION BY total ORDER BY day)
)

-- name: amount_alone
-- It is no guess if there is one of each, or if nothing tells the lines apart and there are enough.
, certain AS (
    SELECT cluster FROM clustered LEFT JOIN recon_lines AS line ON line.id = first
    GROUP BY cluster
    HAVING count(DISTINCT (line.day, refs, text)) FILTER (WHERE NOT is_ours) = 1
       AND count(*) FILTER (WHERE is_ours) <= count(*) FILTER (WHERE NOT is_ours)
), paired AS (
    SELECT bundle, concat_ws('|', cluster, row_number() OVER alike) AS candidate
    FROM clustered JOIN certain USING (cluster)
    WINDOW alike AS (PARTITION BY cluster, is_ours ORDER BY first)
), candidates AS (
    SELECT * FROM loose JOIN paired USING (bundle)
)
