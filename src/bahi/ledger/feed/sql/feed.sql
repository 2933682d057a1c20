-- name: head
SELECT seq, recorded_at(seq) AS created_at, shards FROM head

-- name: last_before
WITH last AS MATERIALIZED (SELECT seq_before($instant) AS seq)
SELECT seq, recorded_at(seq) AS created_at FROM last
