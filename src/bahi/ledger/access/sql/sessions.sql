-- name: add
WITH key AS (
    SELECT id FROM api_keys WHERE digest = $key_digest
), ended AS (
    DELETE FROM sessions WHERE expires_at < now() OR digest IN (
        SELECT digest FROM sessions WHERE key_id = (SELECT id FROM key)
        ORDER BY created_at DESC OFFSET $kept
    )
)
INSERT INTO sessions (digest, key_id, is_link, expires_at)
SELECT $digest, id, $is_link, now() + $life FROM key

-- name: follow_link
WITH link AS (
    DELETE FROM sessions WHERE digest = $link AND is_link AND expires_at > now() RETURNING key_id
)
INSERT INTO sessions (digest, key_id, is_link, expires_at)
SELECT $digest, key_id, false, now() + $life FROM link
RETURNING key_id

-- name: key
SELECT api_keys.* FROM sessions JOIN api_keys ON id = key_id
WHERE sessions.digest = $digest AND NOT is_link AND expires_at > now() AND revoked_at IS NULL

-- name: end
DELETE FROM sessions WHERE digest = $digest
