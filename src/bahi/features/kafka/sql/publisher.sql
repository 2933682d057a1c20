-- name: place
SELECT place FROM kafka_topics WHERE name = $topic

-- name: advance
-- A server that was paused must not undo the progress of the one that took over.
INSERT INTO kafka_topics (name, place) VALUES ($topic, $place)
ON CONFLICT (name) DO UPDATE SET place = excluded.place WHERE kafka_topics.place = $old_place
