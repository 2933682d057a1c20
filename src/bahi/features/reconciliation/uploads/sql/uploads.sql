-- name: begin
INSERT INTO recon_files (created_by, by_operator, name, source, reading, claimed_until)
VALUES ($by, $by_operator, $name, $source, $reading, now() + $term)
RETURNING id

-- name: add_chunk
INSERT INTO recon_chunks VALUES ($id, $number, $content)

-- name: one_at_a_time
SELECT pg_advisory_xact_lock(hashtextextended($sha, 0))

-- name: same_as
-- The same bytes for the same source, if all that they brought still counts.
SELECT id FROM recon_files AS earlier
WHERE sha256 = $sha AND source IS NOT DISTINCT FROM $source AND reading::text = $reading::text
  AND status NOT IN ('failed', 'withdrawn') AND skipped = 0
  AND NOT EXISTS (SELECT FROM recon_statements WHERE file = earlier.id AND source <> ALL ($sources))
ORDER BY id LIMIT 1

-- name: arrived
UPDATE recon_files SET status = 'reading', sha256 = $sha, bytes = $bytes, claimed_until = now()
WHERE id = $id

-- name: discard
WITH gone AS (
    DELETE FROM recon_files
    WHERE status = 'arriving' AND (id = $id OR claimed_until < now())
    RETURNING id
)
DELETE FROM recon_chunks USING gone WHERE file = gone.id

-- name: unfinished
-- A claim that lasts for an hour more was made by a clock that was ahead.
SELECT id, status, claimed_until NOT BETWEEN now() AND now() + interval '1 hour' AS is_free
FROM recon_files
WHERE status IN ('arriving', 'reading', 'matching') ORDER BY id

-- name: claim
UPDATE recon_files SET claimed_until = now() + $term, attempts = attempts + 1
WHERE id = $id AND status = 'reading'
  AND (claimed_until <= now() OR claimed_until > now() + interval '1 hour')
RETURNING *

-- name: keep_claim
UPDATE recon_files SET claimed_until = now() + $term, percent = $percent
WHERE id = (SELECT id FROM recon_files WHERE id = $id AND status = 'reading' FOR UPDATE SKIP LOCKED)

-- name: chunk
SELECT content FROM recon_chunks WHERE file = $id AND number = $number

-- name: finish_reading
WITH emptied AS (DELETE FROM recon_chunks WHERE file = $id)
UPDATE recon_files
SET status = $status, error = $error, format = $format, skipped = $skipped, percent = 100
WHERE id = $id AND status = 'reading'
RETURNING id

-- name: done
UPDATE recon_files SET status = 'done' WHERE id = ANY ($ids) AND status = 'matching'

-- name: list
SELECT * FROM recon_files
WHERE id <= $last AND id >= $first AND status <> 'arriving' ORDER BY id DESC LIMIT $limit

-- name: states
SELECT state, count(*) FROM recon_states
WHERE statement = ANY (ARRAY(SELECT id FROM recon_statements WHERE file = $id))
GROUP BY state ORDER BY count(*) DESC

-- name: proposed_variances
SELECT proposal_id FROM recon_cases
WHERE is_awaited AND proposal_id IS NOT NULL AND resolution -> 'post' ->> 'kind' = $kind AND EXISTS (
    SELECT FROM recon_lines JOIN recon_statements ON recon_statements.id = statement
    WHERE recon_lines.id = ANY (items) AND file = $id
)
ORDER BY id

-- name: statements
SELECT * FROM recon_statements WHERE file = ANY ($ids) ORDER BY id
