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
    WHERE source = $source AND booked_lines IS DISTINCT FROM lines AND leftover = 0
      AND (amount, fee, tax) <> (0, 0, 0) AND ($with_failed OR problem IS NULL)
), due AS (
    SELECT *, coalesce(arrived_on, day) AS booked_on, amount + fee + tax AS gross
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
    -- By somebody else, or by hand after a refusal.
    SELECT due.*, entered, (booked_lines IS NULL OR problem IS NOT NULL) AND (
        entered = gross AND (booked_lines IS NULL OR is_by_hand)
        OR is_tied AND EXISTS (
            SELECT FROM recon_matches AS own
            JOIN recon_matches AS other USING (match, pairing)
            JOIN recon_postings AS cash ON cash.id = other.item
            JOIN recon_postings AS cleared ON cleared.entry_id = cash.entry_id
            WHERE own.item = ANY (bank_lines) AND pairing = 'ledger' AND cleared.source = $source
        )
    ) IS true AS is_booked
    FROM due LEFT JOIN entered USING (id)
), doubted AS (
    SELECT *, CASE
        WHEN is_booked OR booked_lines IS NOT NULL THEN NULL
        WHEN entered <> 0 THEN 'the ledger has entries for it, which do not come to its amount'
        WHEN is_tied THEN 'its line at the bank is matched or dismissed, and no entry books it'
    END AS doubt
    FROM judged
), begun AS (
    -- All are marked first, since one line of the bank may be several of them.
    UPDATE recon_payouts SET booked_lines = 0
    WHERE id IN (SELECT id FROM doubted WHERE NOT is_booked AND doubt IS NULL) AND booked_lines IS NULL
)
SELECT id, batch, lines, problem, is_booked, doubt, booked_on, gross, fee, tax,
    batch AS payment, '' AS part,
    EXISTS (
        SELECT FROM recon_lines WHERE source = $source AND batch = doubted.batch AND kind <> 'payout'
    ) AS is_itemised
FROM doubted ORDER BY id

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
ORDER BY id LIMIT $limit
