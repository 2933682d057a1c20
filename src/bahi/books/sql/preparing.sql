-- name: whereabouts
SELECT (current_user::text, current_database()::text)

-- name: ledger
SELECT id, timezone, current_setting('fsync') AS fsync,
    has_table_privilege('entries', 'UPDATE') AS can_rewrite
FROM ledger

-- name: currencies
INSERT INTO currencies (code, scale)
SELECT * FROM unnest($codes::text[], $scales::smallint[])
ON CONFLICT DO NOTHING
