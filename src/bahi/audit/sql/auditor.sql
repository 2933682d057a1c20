-- name: ledger
SELECT id, timezone FROM ledger

-- name: shards
SELECT number, name FROM shards ORDER BY number
