-- name: lock
SELECT set_config('work_mem', '64MB', true) FROM recon_state FOR UPDATE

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
