-- name: ledger
SELECT id, timezone FROM ledger

-- name: shard_schemas
SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = 'head' AND nspname ~ '^bahi_[0-9]+$'

-- name: found
WITH founded AS (INSERT INTO ledger (timezone) VALUES ($timezone))
INSERT INTO shards (number, name, reserved, is_founder, is_made)
SELECT place - 1, name, reserved, true, false
FROM unnest($names::text[], $reserved::boolean[]) WITH ORDINALITY AS _ (name, reserved, place)

-- name: shards
SELECT * FROM shards ORDER BY number

-- name: note_made
UPDATE shards SET is_made = true WHERE number = $number

-- name: head
SELECT ledger FROM head

-- name: safety
SELECT current_setting('fsync') AS fsync, has_table_privilege('entries', 'UPDATE') AS can_rewrite

-- name: enlist
UPDATE head SET ledger = $ledger

-- name: currencies
INSERT INTO currencies (code, scale)
SELECT * FROM unnest($codes::text[], $scales::smallint[])
ON CONFLICT DO NOTHING

-- name: api_key
SELECT FROM api_keys WHERE digest = sha256($secret)

-- name: lacks_standby
SELECT current_setting('synchronous_standby_names') <> ''
    AND NOT EXISTS (SELECT FROM pg_stat_get_wal_senders())
