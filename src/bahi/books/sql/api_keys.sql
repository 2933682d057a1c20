-- name: live
SELECT * FROM api_keys WHERE digest = ANY ($digests) AND revoked_at IS NULL

-- name: any
SELECT FROM api_keys LIMIT 1

-- name: add
INSERT INTO api_keys (id, digest, principal, role, prefixes, may_force, templates, created_by)
VALUES ($id, $digest, $principal, $role, $prefixes, $may_force, $templates, $created_by)
ON CONFLICT (digest) DO NOTHING
RETURNING *

-- name: list
SELECT * FROM api_keys WHERE id > $after ORDER BY id LIMIT $limit

-- name: revoke
UPDATE api_keys
SET revoked_at = coalesce(revoked_at, now()), revoked_by = coalesce(revoked_by, $revoked_by)
WHERE id = $id
RETURNING *
