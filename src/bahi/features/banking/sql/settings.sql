-- name: rails_at_work
SELECT rail, suspense FROM transfers WHERE departed_at IS NOT NULL AND cleared_at IS NULL
UNION
SELECT rail, suspense FROM transfers WHERE due_at IS NOT NULL AND rail IS NOT NULL
ORDER BY rail

-- name: runs_so_far
SELECT first.id, last.id::date, last.settings
FROM (SELECT id FROM nights ORDER BY id LIMIT 1) AS first
LEFT JOIN (SELECT * FROM nights WHERE settings IS NOT NULL ORDER BY id DESC LIMIT 1) AS last ON true
