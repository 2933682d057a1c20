-- name: take
INSERT INTO leases (job, holder, until) VALUES ($job, $holder, now() + $term)
ON CONFLICT (job) DO UPDATE SET holder = excluded.holder, until = excluded.until
WHERE leases.holder = excluded.holder OR leases.until < now()
RETURNING true

-- name: give_up
UPDATE leases SET until = '-infinity' WHERE job = $job AND holder = $holder
