-- name: items
SELECT id, type, source, amount,
    EXISTS (SELECT FROM recon_open WHERE item = id AND pairing = 'ledger') AS is_open,
    NOT EXISTS (SELECT FROM recon_matches WHERE item = id AND pairing = 'payout') AS is_unpaid
FROM recon_items WHERE id = ANY ($ids) ORDER BY id

-- name: match
WITH made AS (
    INSERT INTO recon_matches (item, match, pairing, rule)
    SELECT unnest($ids::bigint[]), $ids[1], $pairing, 'hand'
), taken AS (
    DELETE FROM recon_open WHERE item = ANY ($ids) AND pairing = $pairing RETURNING case_id
)
INSERT INTO recon_history (case_id, principal, approver, action, text)
SELECT DISTINCT case_id, $principal, $approver, 'matched_by_hand', $reason
FROM taken WHERE case_id IS NOT NULL

-- name: members
SELECT source FROM recon_matches AS member JOIN recon_items ON id = item
WHERE match = $match AND member.pairing = $pairing LIMIT 1

-- name: unmatch
WITH undone AS (
    DELETE FROM recon_matches WHERE match = $match AND pairing = $pairing RETURNING item, rule
)
INSERT INTO recon_open (item, pairing, source, state, apart)
SELECT item, $pairing, source, 'new', CASE WHEN rule <> 'dismissed' THEN $match END
FROM undone JOIN recon_items ON id = item

-- name: case
SELECT * FROM recon_cases WHERE id = $id

-- name: dismiss
-- Each item is put in a match of its own, which takes it out of its pairing.
WITH closed AS (
    UPDATE recon_cases SET closed_at = now(), outcome = 'dismissed', reason_code = $reason_code
    WHERE id = $id
), taken AS (
    DELETE FROM recon_open WHERE case_id = $id RETURNING item, pairing
), aside AS (
    INSERT INTO recon_matches (item, match, pairing, rule)
    SELECT item, item, pairing, 'dismissed' FROM taken
    WHERE pairing = 'ledger' OR EXISTS (SELECT FROM recon_payouts WHERE id = item)
)
INSERT INTO recon_history (case_id, principal, approver, action, text)
VALUES ($id, $principal, $approver, 'dismissed', $reason)

-- name: file
-- A line is kept once, under the first file that had it.
SELECT status, (
    SELECT max(later.file)
    FROM recon_statements AS own
    JOIN recon_statements AS later ON later.source = own.source AND later.id > own.id
        AND later.first_day <= own.last_day AND later.last_day >= own.first_day
    WHERE own.file = $id AND later.file <> $id AND later.new_lines < later.lines
      AND (own.new_lines > 0 OR EXISTS (SELECT FROM recon_lines WHERE batched_by = own.id))
)
FROM recon_files WHERE id = $id AND status <> 'arriving'

-- name: unbatch
-- The lines of earlier files that this one put in a payout.
WITH batched AS (
    SELECT id, source, batch FROM recon_lines
    WHERE batched_by IN (SELECT id FROM recon_statements WHERE file = $id)
), unbatched AS (
    UPDATE recon_lines SET batch = NULL, batched_by = NULL WHERE id IN (SELECT id FROM batched)
)
INSERT INTO batches (source, batch) SELECT DISTINCT source, batch FROM batched

-- name: withdraw
WITH marked AS (
    UPDATE recon_files SET status = 'withdrawn' WHERE id = $id
), statements AS (
    DELETE FROM recon_statements WHERE file = $id RETURNING id
), lines AS (
    DELETE FROM recon_lines WHERE statement IN (SELECT id FROM statements) RETURNING id, source, batch
), unlisted AS (
    DELETE FROM recon_open WHERE item IN (SELECT id FROM lines)
), undone AS (
    DELETE FROM recon_matches WHERE (match, pairing) IN (
        SELECT match, pairing FROM recon_matches JOIN lines ON id = item
    )
    RETURNING item, pairing
), reopened AS (
    INSERT INTO recon_open (item, pairing, source, state)
    SELECT item, undone.pairing, source, 'new' FROM undone JOIN recon_items ON id = item
    WHERE undone.pairing = 'ledger' AND NOT EXISTS (SELECT FROM lines WHERE id = item)
)
INSERT INTO batches (source, batch)
SELECT source, batch FROM recon_payouts WHERE (source, batch) IN (SELECT source, batch FROM lines)
EXCEPT SELECT source, batch FROM batches

-- name: promote_repeats
-- A repeat stands in for the statement that it repeated.
UPDATE recon_statements SET is_repeat = false WHERE id IN (
    SELECT min(id) FROM recon_statements
    GROUP BY source, first_day, last_day, opening, closing, lines, net HAVING bool_and(is_repeat)
)

-- name: forget_payouts
WITH gone AS (
    DELETE FROM recon_payouts AS payout USING batches
    WHERE (payout.source, payout.batch) = (batches.source, batches.batch) AND NOT EXISTS (
        SELECT FROM recon_lines WHERE source = payout.source AND batch = payout.batch
    )
    RETURNING id
)
DELETE FROM recon_matches WHERE pairing = 'payout' AND match IN (
    SELECT match FROM recon_matches JOIN gone ON id = item
)
