-- name: ledger
SELECT id, timezone FROM ledger

-- name: migrated
SELECT max(number) FROM migrations

-- name: shards
SELECT number, name FROM shards ORDER BY number
