-- name: note_day_end
INSERT INTO day_ends (day, ends_at) VALUES ($day, $ends_at) ON CONFLICT DO NOTHING

-- name: closure
-- The record that closed a day, if the day was closed when `key` was used, or else is now.
WITH history AS MATERIALIZED (
    SELECT seq, created_at, principal,
        coalesce((subject ->> 'closed_through')::date >= $day, false) AS is_closed
    FROM changes
    WHERE type LIKE 'period.%' AND seq <= coalesce(
        (SELECT seq FROM idempotency_keys WHERE digest = key_digest($key)), (SELECT seq FROM head))
)
SELECT created_at, principal FROM history
WHERE seq > (SELECT coalesce(max(seq), 0) FROM history WHERE NOT is_closed)
ORDER BY seq LIMIT 1

-- name: latest
SELECT created_at, subject FROM changes
WHERE type LIKE 'period.%' AND type <> 'period.confirmed' ORDER BY seq DESC LIMIT 2

-- name: end
SELECT seq, recorded_at(seq) AS created_at FROM head

-- name: signed
SELECT subject ->> 'data' AS data FROM changes
WHERE type = 'notice.given' AND starts_with(key, 'bahi:close:')
