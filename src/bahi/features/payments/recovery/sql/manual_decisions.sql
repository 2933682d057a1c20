-- name: to_ask
SELECT id FROM {table} WHERE ask_at <= now() ORDER BY ask_at LIMIT 100

-- name: ask_later
-- The pause grows with the row's age. What the provider has not heard of in a month is left alone.
UPDATE {table}
SET ask_at = CASE WHEN provider_id IS NOT NULL OR created_at > now() - interval '30 days' THEN
    now() + least(greatest((now() - created_at) / 4, interval '1 minute'), interval '1 day')
END
WHERE id = $id AND ask_at IS NOT NULL

-- name: stop_asking
UPDATE {table} SET ask_at = NULL WHERE id = $id AND turn = $turn
