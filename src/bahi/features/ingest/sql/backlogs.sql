-- name: counts
SELECT count(*) FILTER (WHERE starts_with(pause_reason, $on_request)) AS paused_by_an_admin,
    count(*) FILTER (WHERE NOT starts_with(pause_reason, $on_request)) AS paused_by_bahi,
    (
        SELECT count(*) FROM (SELECT FROM dead_letters WHERE status = 'open' LIMIT 100000) AS open
    ) AS open_letters
FROM webhooks
