-- name: postings_named
SELECT id FROM recon_postings
WHERE source = ANY ($sources) AND NOT is_settlement
  AND (key IN (recon_key($reference, false), recon_key($reference, true)) OR entry_id = $reference)
ORDER BY id LIMIT $limit

-- name: open_lines_named
SELECT id FROM recon_open AS open JOIN recon_lines ON id = item
WHERE open.source = ANY ($sources) AND state = 'missing_in_ledger' AND $reference = ANY (refs)
ORDER BY id LIMIT $limit

-- name: lines_named
-- It reads every line, so it is asked only of a reference that the ledger does not know.
SELECT id FROM recon_lines
WHERE source = ANY ($sources) AND ($reference = ANY (refs) OR own_id = $reference)
ORDER BY id LIMIT $limit

-- name: payout_of
SELECT id FROM recon_payouts WHERE source = $source AND batch = $batch

-- name: beside
SELECT unnest(items[:1000]) FROM recon_cases WHERE id = $id

-- name: settlement_of
-- The entry that took a payment off the provider's account: its own, or its whole batch's.
SELECT entry_id FROM recon_postings
WHERE source = $source AND is_settlement AND key = ANY (ARRAY[
    recon_key($reference, false), recon_key($batch, false), recon_key($payout, false)
]) AND coalesce(batch = $batch, true)
  AND (key IS DISTINCT FROM recon_key($reference, false) OR sign(amount) <> sign($amount::numeric))
ORDER BY id LIMIT 1
