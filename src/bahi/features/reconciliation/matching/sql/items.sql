-- name: numbered
SELECT * FROM recon_states WHERE id = ANY ($ids) ORDER BY id

-- name: listed
SELECT * FROM recon_states
WHERE id > $after AND source = ANY ($sources)
  AND ($type::text IS NULL OR type = $type)
  AND ($state::text IS NULL OR $state IN (state, 'open'))
  AND ($batch::text IS NULL OR batch = $batch)
  AND ($first_day::date IS NULL OR day >= $first_day)
  AND ($last_day::date IS NULL OR day <= $last_day)

-- name: that_are_open
  AND id IN (SELECT item FROM recon_open WHERE $state IN (state, 'open'))

-- name: in_match
  AND id = ANY (ARRAY(SELECT item FROM recon_matches WHERE match = $match AND pairing = $pairing))

-- name: in_file
  AND statement = ANY (ARRAY(SELECT id FROM recon_statements WHERE file = $file))

-- name: in_order
ORDER BY id LIMIT $limit
