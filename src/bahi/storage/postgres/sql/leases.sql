-- name: take
INSERT INTO leases (job, holder, renewed_at, until) VALUES ($job, $holder, now(), now() + $term)
ON CONFLICT (job) DO UPDATE
SET holder = excluded.holder, renewed_at = excluded.renewed_at, until = excluded.until
WHERE leases.holder = excluded.holder OR leases.until < excluded.renewed_at
    OR leases.renewed_at > excluded.until  -- By a clock that was ahead.
-- A lease need not outlive its primary, and waiting for a lost standby would tie up a connection.
RETURNING set_config('synchronous_commit', 'local', true)

-- name: give_up
UPDATE leases SET until = '-infinity' WHERE job = $job AND holder = $holder
