-- name: prepare
-- All that is wrong now in one scope of a source. Its open cases are then made to agree.
CREATE TEMP TABLE IF NOT EXISTS findings (
    subject   text COLLATE "C",
    class     text,
    day       date,
    last_day  date,
    expected  numeric,
    reported  numeric,
    detail    text,
    reference text,
    items     bigint[] DEFAULT '{}'
) ON COMMIT DELETE ROWS;
TRUNCATE findings

-- name: add
INSERT INTO findings (subject, class, day, last_day, expected, reported, detail)
VALUES ($1, $2, $3, $4, $5, $6, $7)

-- name: of_batches
INSERT INTO findings (subject, class, day, expected, reported, detail, reference, items)
SELECT 'total ' || id || ' ' || leftover, 'totals_differ', day, amount + leftover, amount,
    'the lines of this batch do not come to its payout', batch, ARRAY[id]
FROM recon_payouts AS payout WHERE source = $source AND leftover <> 0 AND NOT EXISTS (
    -- A file that does not add up has a case already.
    SELECT FROM recon_lines JOIN recon_statements ON recon_statements.id = statement
    WHERE recon_lines.source = $source AND batch = payout.batch AND flaws <> '{}'
)
UNION ALL
SELECT 'booking ' || id || ' ' || lines, 'not_booked', day, 0, amount, problem, batch, ARRAY[id]
FROM recon_payouts WHERE source = $source AND problem IS NOT NULL

-- name: analyse
ANALYZE findings

-- name: close_orphans
UPDATE recon_cases SET closed_at = now(), outcome = 'cleared'
WHERE closed_at IS NULL AND source <> ALL ($sources)

-- name: part_orphans
-- A payout's match spans two sources. When one is removed, the other's items are free again.
DELETE FROM recon_matches WHERE pairing = 'payout' AND match = ANY (ARRAY(
    SELECT match FROM recon_payouts AS payout
    JOIN recon_matches AS own ON own.item = payout.id AND own.pairing = 'payout'
    JOIN recon_matches AS other USING (match, pairing)
    JOIN recon_lines AS line ON line.id = other.item
    WHERE NOT ARRAY[payout.source, line.source] <@ $sources::bigint[]
))

-- name: close
WITH closed AS (
    UPDATE recon_cases AS the_case SET closed_at = now(), outcome = coalesce((
        SELECT CASE WHEN EXISTS (
            SELECT FROM recon_postings AS adjusting JOIN recon_matches AS fellow ON item = adjusting.id
            WHERE (entry_id, source, fellow.match) = (the_case.entry_id, the_case.source, own.match)
        ) THEN 'resolved' ELSE 'matched' END
        FROM recon_matches AS own WHERE item = items[1] AND pairing::text = scope
    ), 'cleared')
    WHERE source = $source AND scope = $scope AND closed_at IS NULL
      AND NOT EXISTS (SELECT FROM findings WHERE subject = the_case.subject)
    RETURNING id, outcome
)
INSERT INTO recon_history (case_id, principal, action) SELECT id, 'bahi', outcome FROM closed

-- name: change
WITH changed AS (
    UPDATE recon_cases AS the_case
    SET (class, day, last_day, expected, reported, detail, reference, items)
        = (new.class, new.day, new.last_day, new.expected, new.reported, new.detail, new.reference, new.items)
    FROM findings AS new
    WHERE source = $source AND scope = $scope AND closed_at IS NULL AND the_case.subject = new.subject
      AND (the_case.class, the_case.last_day, the_case.expected, the_case.reported, the_case.detail, the_case.items)
        IS DISTINCT FROM (new.class, new.last_day, new.expected, new.reported, new.detail, new.items)
    RETURNING id, the_case.class
)
INSERT INTO recon_history (case_id, principal, action, text)
SELECT id, 'bahi', 'changed', 'it is now ' || class FROM changed

-- name: open
-- A dismissed item has left the pairing. Any other finding stays, and comes back only if it has
-- another amount or more days than were dismissed.
INSERT INTO recon_cases (
    source, scope, subject, class, day, last_day, expected, reported, detail, reference, items,
    owner, due_at
)
SELECT $source::bigint, $scope::text, subject, class, day, last_day, expected, reported, detail,
    reference, items, $owner, now() + $term
FROM findings
WHERE NOT EXISTS (
    SELECT FROM recon_cases
    WHERE source = $source AND scope = $scope AND subject = findings.subject AND closed_at IS NULL
) AND ($scope IN ('ledger', 'payout') OR NOT EXISTS (
    SELECT FROM recon_cases
    WHERE source = $source AND scope = $scope AND subject = findings.subject AND outcome = 'dismissed'
      AND reported - expected = findings.reported - findings.expected
      AND coalesce(last_day >= findings.last_day, true)
))
ORDER BY day, items
