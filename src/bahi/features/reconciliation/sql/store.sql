-- name: lock
-- Rough statistics will do for the tables of one run.
SELECT set_config('work_mem', '64MB', true), set_config('default_statistics_target', '10', true)
FROM recon_state FOR UPDATE

-- name: state
SELECT *, coalesce(greatest(
    (SELECT max(id) FROM recon_lines),
    (SELECT max(id) FROM recon_postings),
    (SELECT max(id) FROM recon_payouts)
), 0) AS last_item
FROM recon_state

-- name: examined
UPDATE recon_state SET instructed = $instructed, examined = $last, examined_on = $today

-- name: look_again
UPDATE recon_state SET examined_on = NULL
