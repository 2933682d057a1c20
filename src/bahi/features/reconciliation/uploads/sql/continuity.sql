-- name: statements
SELECT * FROM recon_statements
WHERE source = $source AND NOT is_repeat ORDER BY first_day, last_day, id

-- name: net_of_days
SELECT coalesce(sum(amount - fee - tax), 0) FROM recon_lines
WHERE source = $source AND day BETWEEN $first_day AND $last_day
