-- name: deposit
SELECT * FROM deposits WHERE account = $account

-- name: issued
SELECT * FROM issued_statements WHERE account = $account AND through < $before
ORDER BY through DESC LIMIT $limit

-- name: statement
SELECT * FROM issued_statements WHERE account = $account AND through = $through
