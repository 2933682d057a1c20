-- name: rails_at_work
SELECT rail FROM transfers WHERE departed_at IS NOT NULL AND cleared_at IS NULL
UNION
SELECT rail FROM transfers WHERE due_at IS NOT NULL AND rail IS NOT NULL

-- name: nights_so_far
SELECT id, (SELECT settings FROM nights WHERE settings IS NOT NULL ORDER BY id DESC LIMIT 1)
FROM nights ORDER BY id LIMIT 1
