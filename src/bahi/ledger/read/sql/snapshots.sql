-- name: recorded_at
SELECT recorded_at($seq)

-- name: extent
WITH snapshot AS MATERIALIZED (
    SELECT last,
        least(last, seq_before(coalesce(($bounds::timestamptz[])[$shard + 1], 'infinity'))) AS through
    FROM (SELECT coalesce($last, seq) FROM head) AS _ (last)
), sources AS MATERIALIZED (
    SELECT (place - 1)::smallint AS source, bound, (
        SELECT decided_at FROM arrivals WHERE source = place - 1 AND seq <= through
        ORDER BY seq DESC LIMIT 1
    ) AS arrived
    FROM snapshot, unnest($bounds) WITH ORDINALITY AS _ (bound, place)
)
SELECT last, recorded_at(last) AS last_at, through,
    ARRAY(SELECT arrived FROM sources ORDER BY source) AS arrived,
    ARRAY(
        SELECT seq FROM sources, LATERAL (
            SELECT seq FROM arrivals
            WHERE source = sources.source
              AND decided_at >= coalesce(arrived, '-infinity') AND decided_at < bound
            OFFSET 0
        ) AS decided
        WHERE seq > through AND seq <= last
    ) AS late_arrivals
FROM snapshot
