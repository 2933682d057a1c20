-- name: latest_entry
SELECT (SELECT entry_id FROM recon_postings WHERE id = ANY ($items) ORDER BY id DESC LIMIT 1)

-- name: small
SELECT id, reference, reported - expected AS amount,
    (SELECT entry_id FROM recon_postings WHERE id = ANY (items) ORDER BY id DESC LIMIT 1) AS corrects,
    senders[1] AS sender
FROM recon_cases AS the_case, LATERAL (
    SELECT array_agg(DISTINCT created_by) AS senders
    FROM recon_lines AS line
    JOIN recon_statements ON recon_statements.id = statement
    JOIN recon_files ON recon_files.id = file
    WHERE $is_guarded AND by_operator AND line.id = ANY (items)
) AS operators
WHERE source = $source AND closed_at IS NULL AND scope = 'ledger' AND class = 'amount_differs'
  AND abs(reported - expected) <= $up_to AND resolution IS NULL
  AND NOT EXISTS (SELECT FROM recon_history WHERE case_id = the_case.id AND action = 'refused')
  -- A proposal has one proposer, and the other sender could approve it. So a person resolves it.
  AND coalesce(cardinality(senders), 0) <= 1
  -- A reference may recur, so items that are far apart may not be one payment.
  AND (SELECT max(day) FROM recon_items WHERE id = ANY (items)) - day <= $window
  -- An operator has undone a match of these, and will see to them.
  AND NOT EXISTS (SELECT FROM recon_open WHERE item = ANY (items) AND apart IS NOT NULL)
ORDER BY id LIMIT 500

-- name: store
-- An earlier entry that did not close the case must have been seen by matching.
UPDATE recon_cases AS the_case
SET resolution = wanted.resolution::json, is_awaited = true, proposal_id = NULL, entry_id = NULL
FROM unnest($ids::bigint[], $amounts::text[], $resolutions::text[]) AS wanted (id, amount, resolution)
WHERE the_case.id = wanted.id AND closed_at IS NULL AND NOT is_awaited
  AND reported - expected = wanted.amount::numeric
  AND (entry_id IS NULL OR EXISTS (
    SELECT FROM recon_postings, recon_state
    WHERE source = the_case.source AND entry_id = the_case.entry_id AND id <= examined
  ))
RETURNING the_case.id

-- name: awaited
SELECT *, reported - expected AS amount FROM recon_cases WHERE is_awaited ORDER BY id LIMIT 1000

-- name: posted
WITH changed AS (
    UPDATE recon_cases SET is_awaited = false, entry_id = $entry_id, reason_code = $reason_code
    WHERE id = $id AND is_awaited AND resolution ->> 'key' = $key RETURNING id
)

-- name: proposed
WITH changed AS (
    UPDATE recon_cases SET proposal_id = $text
    WHERE id = $id AND is_awaited AND resolution ->> 'key' = $key AND proposal_id IS NULL RETURNING id
)

-- name: refused
WITH changed AS (
    UPDATE recon_cases SET is_awaited = false, resolution = NULL, proposal_id = NULL
    WHERE id = $id AND is_awaited AND resolution ->> 'key' = $key RETURNING id
)

-- name: noted
INSERT INTO recon_history (case_id, principal, approver, action, text)
SELECT id, $principal, $approver, $action, $text FROM changed
