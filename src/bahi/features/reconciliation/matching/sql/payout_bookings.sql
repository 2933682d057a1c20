-- name: due
-- With a bank, a payout is booked once it has arrived there, unless its line has another entry.
WITH waiting AS (
    SELECT payout.*, arrival.*
    FROM recon_payouts AS payout, LATERAL (
        SELECT max(line.day) AS arrived_on, array_agg(line.id) AS bank_lines,
            bool_and(open.item IS NULL) AS is_tied,
            bool_and(coalesce(state IN ('not_yet_due', 'missing_in_ledger'), false)) AS is_free
        FROM recon_matches AS own
        JOIN recon_matches AS other USING (match, pairing)
        JOIN recon_lines AS line ON line.id = other.item
        LEFT JOIN recon_open AS open ON open.item = line.id AND open.pairing = 'ledger'
        WHERE own.item = payout.id AND own.pairing = 'payout'
    ) AS arrival
    WHERE source = $source AND leftover = 0 AND (amount, fee, tax) <> (0, 0, 0)
      AND CASE WHEN problem IS NULL THEN booked_lines IS DISTINCT FROM lines ELSE $with_failed END
), due AS (
    SELECT *, coalesce(arrived_on, day) AS booked_on, amount + fee + tax AS gross
    FROM waiting
    WHERE coalesce(arrived_on, day) BETWEEN $since AND $today
      AND (NOT $has_bank OR amount = 0 OR is_free OR is_tied
        OR booked_lines IS NOT NULL AND arrived_on IS NOT NULL)
      AND NOT EXISTS (
        SELECT FROM recon_cases
        WHERE source = $source AND scope = 'batches' AND outcome = 'dismissed'
          AND subject = 'booking ' || waiting.id || ' ' || lines
      )
)

-- name: any
SELECT FROM due LIMIT 1

-- name: begin
-- The ledger may have it already: under its name, in its batch, or a payment at a time.
, named AS (
    SELECT due.id AS payout, posting.entry_id
    FROM due, unnest(ARRAY[due.batch, due.reference]) AS name, recon_postings AS posting
    WHERE posting.source = $source AND key = recon_key(name, false)
      AND (is_settlement OR posting.amount = -gross)
    UNION
    SELECT due.id, entry_id FROM due JOIN recon_postings USING (source, batch) WHERE is_settlement
    UNION
    SELECT due.id, entry_id
    FROM due JOIN recon_lines AS line USING (source, batch), unnest(refs || own_id) AS name,
        recon_postings AS posting
    WHERE posting.source = $source AND is_settlement AND posting.batch IS NULL
      AND key = recon_key(name, false) AND posting.amount = -line.amount
), entered AS (
    SELECT payout AS id, -sum(amount) AS entered, bool_or(batch IS NULL) AS is_by_hand
    FROM (
        SELECT * FROM named
        UNION
        SELECT payout, correction.entry_id
        FROM named JOIN recon_postings AS correction ON target_id = named.entry_id
    ) AS entries
    JOIN recon_postings USING (entry_id) WHERE source = $source GROUP BY payout
), judged AS (
    SELECT due.*, coalesce(entered, 0) AS entered, entered = gross AS is_entered, is_by_hand,
        is_tied AND EXISTS (
            SELECT FROM recon_matches AS own
            JOIN recon_matches AS other USING (match, pairing)
            JOIN recon_postings AS cash ON cash.id = other.item
            JOIN recon_postings AS cleared ON cleared.entry_id = cash.entry_id
            WHERE own.item = ANY (bank_lines) AND pairing = 'ledger' AND cleared.source = $source
        ) AS is_cleared_at_bank
    FROM due LEFT JOIN entered USING (id)
), begun AS (
    -- All are marked first, since one line of the bank may be several of them.
    UPDATE recon_payouts SET booked_lines = 0
    WHERE id IN (SELECT id FROM judged WHERE is_tied IS NOT true AND entered = 0) AND booked_lines IS NULL
)
SELECT id, batch, lines, problem, booked_on, gross, fee, tax, batch AS payment, '' AS part,
    entered, is_entered, is_by_hand, is_cleared_at_bank,
    is_tied AND (booked_lines IS NULL OR problem IS NOT NULL) AS is_line_taken,
    EXISTS (
        SELECT FROM recon_lines WHERE source = $source AND batch = judged.batch AND kind <> 'payout'
    ) AS is_itemised,
    -- Only a bank, or an operator's entry, can show that such a line was really paid.
    arrived_on IS NULL AND batch IN (
        SELECT line.batch FROM recon_cases AS the_case JOIN recon_lines AS line ON line.id = items[1]
        WHERE the_case.source = $source AND class = 'duplicate'
          AND (closed_at IS NULL OR outcome = 'dismissed')
    ) AS has_duplicate,
    bank_lines, (SELECT max(id) FROM recon_statements) AS last_statement
FROM judged ORDER BY id

-- name: finish
UPDATE recon_payouts SET problem = $problem,
    booked_lines = CASE WHEN $problem::text IS NULL THEN $lines WHEN booked_lines IS NOT NULL THEN 0 END
WHERE id = $id

-- name: lines
-- A payment goes by the ledger's own reference, so that its postings clear each other.
SELECT id, amount AS gross, fee, tax, encode(digest, 'hex') || occurrence AS part, coalesce((
    SELECT min(reference) FROM recon_matches AS own
    JOIN recon_matches AS other USING (match, pairing)
    JOIN recon_postings ON recon_postings.id = other.item
    WHERE own.item = line.id AND pairing = 'ledger'
), (
    SELECT reference FROM recon_open JOIN recon_cases ON recon_cases.id = case_id
    WHERE item = line.id AND pairing = 'ledger'
), refs[1], own_id, batch) AS payment
FROM recon_lines AS line
WHERE source = $source AND batch = $batch AND id > $after AND kind <> 'payout'
  AND (amount, fee, tax) <> (0, 0, 0)
  -- A file that has come since the payout was judged may need an approval that it has not had.
  AND greatest(statement, batched_by) <= $last_statement
ORDER BY id LIMIT $limit

-- name: operators_files
-- Those on which a payout rests: the provider's reports, and the statements that show it arriving.
SELECT id, name, created_by FROM recon_files
WHERE by_operator AND id IN (
    SELECT file FROM recon_statements WHERE id IN (
        SELECT unnest(ARRAY[statement, batched_by]) FROM recon_lines
        WHERE source = $source AND batch = $batch
        UNION
        SELECT statement FROM recon_lines WHERE id = ANY ($bank_lines)
    )
    UNION
    SELECT unnest(amended_by) FROM recon_payouts WHERE id = $id
)
ORDER BY id
