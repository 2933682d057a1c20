-- name: now
SELECT now()

-- name: note_day_end
INSERT INTO day_ends (day, ends_at) VALUES ($day, $ends_at) ON CONFLICT DO NOTHING
