-- name: unannounced
SELECT * FROM recon_cases
WHERE closed_at IS NULL AND due_at < now() AND NOT is_announced AND source = ANY ($sources)
ORDER BY id LIMIT 1000

-- name: announced
UPDATE recon_cases SET is_announced = true WHERE id = ANY ($ids) AND due_at < now()

-- name: standing
SELECT source,
    (SELECT max(last_day) FROM recon_statements WHERE source = wanted.source) AS covered_through,
    count(id) AS open_cases, count(*) FILTER (WHERE due_at < now()) AS overdue_cases,
    coalesce(extract(epoch FROM now() - min(opened_at)), 0)::bigint AS oldest_case_seconds,
    count(*) FILTER (WHERE opened_at < now() - interval '1 day') AS older_than_a_day,
    count(*) FILTER (WHERE opened_at < now() - interval '7 days') AS older_than_a_week,
    count(*) FILTER (WHERE opened_at < now() - interval '30 days') AS older_than_30_days,
    (SELECT count(*) FROM recon_open WHERE source = wanted.source AND state = 'not_yet_due')
        AS not_yet_due
FROM unnest($sources::bigint[]) AS wanted (source)
LEFT JOIN (SELECT * FROM recon_cases WHERE closed_at IS NULL AND day <= $through) AS open USING (source)
GROUP BY source

-- name: unmatched_files
SELECT id FROM recon_files WHERE status IN ('reading', 'matching') ORDER BY id LIMIT 20
