-- name: pruned
SELECT begun, through, recorded_at(through), last_effective_at FROM pruned

-- name: ranges
SELECT first_seq, last_seq, first_effective_at, last_effective_at,
    entries_sha256, postings_sha256, reservations_sha256, after_loss
FROM pruned_files AS file
WHERE last_seq > $above AND first_seq <= $through
  AND last_effective_at >= $start AND first_effective_at < $end

-- name: of_accounts
-- From the opening of the first to the last posting of any, if they have postings of that time.
AND int8range(first_seq, last_seq, '[]') && (
    SELECT int8range(coalesce(min(opened_seq), 0), coalesce(max(checkpoint.last_seq), 0), '(]')
    FROM accounts JOIN checkpoints AS checkpoint ON account_id = id
    WHERE name = ANY ($names)
      AND checkpoint.last_effective_at >= $start AND checkpoint.first_effective_at < $end
)

-- name: in_order
ORDER BY last_seq
