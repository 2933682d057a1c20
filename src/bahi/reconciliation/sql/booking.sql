-- name: due
-- With a bank, a payout is booked once it has arrived there, unless its line has another entry.
WITH waiting AS (
    SELECT payout.*, arrival.*,
        EXISTS (
            SELECT FROM recon_postings
            WHERE source = $source AND is_settlement
              AND key IN (recon_key(payout.batch, false), recon_key(payout.reference, false))
        ) AS has_entry
    FROM recon_payouts AS payout, LATERAL (
        SELECT max(line.day) AS arrived_on, bool_and(open.item IS NULL) AS is_tied,
            bool_and(coalesce(state IN ('not_yet_due', 'missing_in_ledger'), false)) AS is_free
        FROM recon_matches AS own
        JOIN recon_matches AS other USING (match, pairing)
        JOIN recon_lines AS line ON line.id = other.item
        LEFT JOIN recon_open AS open ON open.item = line.id AND open.pairing = 'ledger'
        WHERE own.item = payout.id AND own.pairing = 'payout'
    ) AS arrival
    WHERE source = $source AND booked_lines IS DISTINCT FROM lines AND leftover = 0
      AND (amount, fee, tax) <> (0, 0, 0) AND ($with_failed OR problem IS NULL)
), due AS (
    SELECT *, coalesce(arrived_on, day) AS booked_on,
        -- By somebody else, or by hand after a refusal.
        coalesce(is_tied, has_entry) AND (booked_lines IS NULL OR problem IS NOT NULL) AS is_booked
    FROM waiting
    WHERE coalesce(arrived_on, day) <= $today
      AND (booked_lines IS NOT NULL OR is_free OR is_tied OR NOT $has_bank OR amount = 0)
      AND NOT EXISTS (
        SELECT FROM recon_cases
        WHERE source = $source AND scope = 'batches' AND outcome = 'dismissed'
          AND subject = 'booking ' || waiting.id || ' ' || lines
      )
)

-- name: any
SELECT FROM due LIMIT 1

-- name: begin
-- All are marked first, since one line of the bank may be several of them.
, begun AS (
    UPDATE recon_payouts SET booked_lines = 0
    WHERE id IN (SELECT id FROM due WHERE NOT is_booked) AND booked_lines IS NULL
)
SELECT id, batch, lines, problem, is_booked, booked_on, amount + fee + tax AS gross, fee, tax,
    batch AS payment, '' AS part,
    EXISTS (
        SELECT FROM recon_lines WHERE source = $source AND batch = due.batch AND kind <> 'payout'
    ) AS is_itemised
FROM due ORDER BY id

-- name: finish
UPDATE recon_payouts
SET problem = $problem, booked_lines = CASE WHEN $problem::text IS NULL THEN $lines ELSE 0 END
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
ORDER BY id LIMIT $limit
