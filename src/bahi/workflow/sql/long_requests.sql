-- None of this need outlive its primary, so no commit waits for a standby.

-- name: read
-- A renewal that is dated in the future came from a clock that was ahead.
SELECT run, progress, outcome,
    outcome IS NULL AND renewed_at BETWEEN now() - $term::interval AND now() + $term AS is_claimed
FROM long_requests WHERE name = $name

-- name: claim
-- Without SKIP LOCKED, two claims of old rows would each wait to delete the other's.
WITH forgotten AS (
    DELETE FROM long_requests WHERE name IN (
        SELECT name FROM long_requests
        WHERE name <> $name AND renewed_at < now() - $memory::interval FOR UPDATE SKIP LOCKED
    )
)
INSERT INTO long_requests AS old (name, run, progress) VALUES ($name, $run, $progress)
ON CONFLICT (name) DO UPDATE
SET run = $run, renewed_at = now(), progress = $progress, outcome = NULL,
    position = CASE WHEN old.renewed_at BETWEEN now() - $memory AND now() THEN old.position END
WHERE old.outcome IS NOT NULL OR old.renewed_at NOT BETWEEN now() - $term::interval AND now() + $term
RETURNING position, set_config('synchronous_commit', 'local', true)

-- name: store
UPDATE long_requests
SET renewed_at = now(), progress = $progress, position = $position, outcome = $outcome
WHERE name = $name AND run = $run AND outcome IS NULL
RETURNING set_config('synchronous_commit', 'local', true)
