-- name: prepare
-- What became of each item that no rule matched. Those of one candidate group share a case.
CREATE TEMP TABLE IF NOT EXISTS leftovers (
    LIKE work INCLUDING DEFAULTS, state text, candidate text COLLATE "C"
) ON COMMIT DELETE ROWS;
TRUNCATE leftovers

-- name: take
, taken AS (DELETE FROM work USING judged WHERE work.id = judged.id RETURNING work.*, state, candidate)
INSERT INTO leftovers SELECT * FROM taken

-- name: same_key
-- If they do come to the same, their days are too far apart, or an operator has parted them.
WITH judged AS (
    SELECT unnest(array_agg(id)) AS id, concat_ws('|', 'key', key, sign) AS candidate,
        CASE WHEN sum(CASE WHEN is_ours THEN amount ELSE -amount END) = 0
            THEN 'ambiguous' ELSE 'amount_differs' END AS state
    FROM work WHERE key IN (SELECT key FROM work WHERE NOT is_ours)
    GROUP BY key, sign HAVING bool_or(is_ours) AND NOT bool_and(is_ours)
)

-- name: same_amount
-- It follows `clusters`.
, judged AS (
    SELECT unnest(array_agg(id)) AS id, 'amount|' || cluster AS candidate, 'ambiguous' AS state
    FROM loose JOIN clustered USING (bundle)
    GROUP BY cluster HAVING bool_or(loose.is_ours) AND NOT bool_and(loose.is_ours)
)

-- name: lone_lines
-- A payout that has arrived is given a few days to be booked.
WITH judged AS (
    SELECT id, id::text AS candidate, CASE
        WHEN is_copy OR occurrence > 1 THEN 'duplicate'
        WHEN work.day + $near::integer > $today
            AND EXISTS (SELECT FROM recon_matches WHERE item = id AND pairing = 'payout')
            THEN 'not_yet_due'
        ELSE 'missing_in_ledger'
    END AS state
    FROM work JOIN recon_lines USING (id)
)

-- name: lone_ours
-- Only a statement that covers its day can lack it.
WITH covered AS (
    SELECT min(first_day) AS first_day, max(last_day) AS last_day FROM recon_statements WHERE source = $source
), gaps AS MATERIALIZED (
    SELECT day, last_day FROM recon_cases
    WHERE source = $source AND scope = 'statements' AND class = 'missing_day' AND closed_at IS NULL
), judged AS (
    SELECT id, coalesce('batch|' || batch, id::text) AS candidate, CASE
        WHEN day + $near::integer > $today THEN 'not_yet_due'
        WHEN (day BETWEEN first_day AND last_day) IS NOT true
            OR EXISTS (SELECT FROM gaps WHERE work.day BETWEEN gaps.day AND gaps.last_day)
            THEN CASE WHEN day < last_day THEN 'not_covered' ELSE 'not_yet_due' END
        WHEN is_copy THEN 'duplicate'
        ELSE 'missing_outside'
    END AS state
    FROM work, covered WHERE is_ours
)

-- name: findings
-- A case goes by its oldest item, so it stays the same case when a counterpart joins it.
INSERT INTO findings (subject, class, day, expected, reported, items, reference, detail)
SELECT first, class, day, expected, reported, items, CASE
    WHEN is_batch THEN coalesce((SELECT batch FROM recon_items WHERE id = first_ours), batch)
    ELSE (SELECT reference FROM recon_items WHERE id = coalesce(first_ours, first))
END, (SELECT nullif(text, '') FROM recon_lines WHERE id = ANY (items) ORDER BY id LIMIT 1)
FROM (
    SELECT min(id) AS first, min(id) FILTER (WHERE is_ours) AS first_ours, min(state) AS class,
        min(day) AS day, array_agg(id ORDER BY id) AS items,
        bool_and(key = batch) FILTER (WHERE is_ours) AS is_batch, min(key) AS batch,
        coalesce(sum(amount) FILTER (WHERE is_ours), 0) AS expected,
        coalesce(sum(amount) FILTER (WHERE NOT is_ours), 0) AS reported
    FROM leftovers WHERE state NOT IN ('not_yet_due', 'not_covered')
    GROUP BY candidate
) AS candidates

-- name: keep
WITH linked AS (
    SELECT unnest(items) AS id, id AS case_id FROM recon_cases
    WHERE source = $source AND scope = $pairing::recon_pairing::text AND closed_at IS NULL
), gone AS (
    DELETE FROM recon_open
    WHERE source = $source AND pairing = $pairing AND NOT EXISTS (SELECT FROM leftovers WHERE id = item)
)
INSERT INTO recon_open (item, pairing, source, state, case_id)
SELECT id, $pairing, $source, leftovers.state, linked.case_id
FROM leftovers LEFT JOIN linked USING (id) LEFT JOIN recon_open AS old ON item = id AND pairing = $pairing
WHERE (old.state, old.case_id, old.source) IS DISTINCT FROM (leftovers.state, linked.case_id, $source)
ON CONFLICT (item, pairing) DO UPDATE
SET (source, state, case_id) = (excluded.source, excluded.state, excluded.case_id)

-- name: analyse
ANALYZE leftovers
