-- name: live
SELECT * FROM api_keys WHERE digest = ANY ($digests) AND revoked_at IS NULL

-- name: any
SELECT FROM api_keys LIMIT 1

-- name: add
INSERT INTO api_keys (id, digest, principal, role, prefixes, may_force, templates, created_by)
VALUES ($id, $digest, $principal, $role, $prefixes, $may_force, $templates, $created_by)
ON CONFLICT (digest) DO NOTHING

-- name: by_digest
SELECT * FROM api_keys WHERE digest = $digest

-- name: admins
SELECT DISTINCT principal FROM api_keys WHERE role = 'admin' AND revoked_at IS NULL

-- name: of_principal
SELECT * FROM api_keys
WHERE principal = $principal AND created_at <= $since AND revoked_at IS NULL

-- name: list
SELECT * FROM api_keys WHERE id > $after ORDER BY id LIMIT $limit

-- name: revoke
UPDATE api_keys
SET revoked_at = coalesce(revoked_at, now()), revoked_by = coalesce(revoked_by, $revoked_by)
WHERE id = $id
RETURNING *
