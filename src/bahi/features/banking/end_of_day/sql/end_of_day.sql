-- name: add
-- The table `nights` has a row for each end-of-day run, whose id is its day.
INSERT INTO nights (id, created_by)
SELECT to_char($first::date + days, 'YYYY-MM-DD'), $by
FROM generate_series(0, $through::date - $first) AS days
ON CONFLICT DO NOTHING

-- name: run
SELECT * FROM nights WHERE id = $id

-- name: runs
SELECT * FROM nights WHERE id < $below ORDER BY id DESC LIMIT $limit

-- name: last_asked_for
SELECT max(id)::date FROM nights

-- name: first_unfinished
SELECT id FROM nights WHERE step <> 'done' ORDER BY id LIMIT 1

-- name: accounts
-- On a shard. The bounds are a prefix and the first name after all that are under it.
SELECT product, found.*, (
    SELECT coalesce(sum(abs(amount)), 0) FROM postings
    WHERE last_effective_at >= $start AND account_id = found.id
      AND effective_at >= $start AND effective_at < $end AND seq <= $through
) AS moved_in_the_day
FROM unnest($products::text[], $prefixes::text[], $currencies::text[]) AS _ (product, prefix, code),
LATERAL (
    SELECT id, name, status, last_effective_at FROM accounts
    WHERE name > $after AND is_under(name, prefix) AND currency = code
      AND shard = $shard AND type = 'liability' AND NOT shared AND opened_seq <= $through
    ORDER BY name LIMIT $limit
) AS found
ORDER BY name LIMIT $limit

-- name: known
SELECT account, day, moved, accrued, earned, paid, ahead FROM deposits WHERE account = ANY ($accounts)

-- name: accrue
INSERT INTO deposits AS old (
    account, product, shard, day, closing, moved, closed, accrued, earned, ahead, due
)
SELECT account, product, $shard, $day, closing, moved, closed, accrued, earned, ahead, due
FROM json_populate_recordset(NULL::deposits, $rows)
ON CONFLICT (account) DO UPDATE
SET (product, day, closing, moved, closed, accrued, earned, ahead, due) = (
    excluded.product, excluded.day, excluded.closing, excluded.moved, excluded.closed,
    excluded.accrued, excluded.earned, excluded.ahead, excluded.due
)
WHERE old.day < excluded.day

-- name: in_index_order
-- Statistics from before this run promise no row of its day. Trusting them, PostgreSQL would read
-- and sort all the remaining deposits for each chunk.
SET LOCAL enable_sort = off

-- name: deposits
-- A worker that was paused until a later run finds none.
SELECT account, product, shard, closing, moved, closed, due FROM deposits
WHERE account > $after AND day = $day AND product = ANY ($products)
ORDER BY account LIMIT $limit

-- name: paid
UPDATE deposits SET paid = paid + due, paid_on = day
WHERE account = ANY ($accounts) AND day = $day AND paid_on IS DISTINCT FROM day

-- name: unpaid
SELECT product, sum(div(accrued, $grains) + ahead - paid) AS unpaid FROM deposits GROUP BY product

-- name: last_statements
SELECT last.* FROM unnest($accounts::text[]) AS wanted (name), LATERAL (
    SELECT * FROM issued_statements WHERE account = wanted.name COLLATE "C" AND through < $day
    ORDER BY through DESC LIMIT 1
) AS last

-- name: issue
INSERT INTO issued_statements (
    account, through, first_day, opening, closing, after_seq, through_seq, final_moved
)
SELECT account, $day, first_day, opening, closing, after_seq, through_seq, final_moved
FROM json_populate_recordset(NULL::issued_statements, $rows)
ON CONFLICT DO NOTHING

-- name: last_ended
SELECT max(id)::date FROM nights WHERE step = 'done'

-- name: deposit
SELECT * FROM deposits WHERE account = $account

-- name: issued
SELECT * FROM issued_statements WHERE account = $account AND through < $before
ORDER BY through DESC LIMIT $limit

-- name: statement
SELECT * FROM issued_statements WHERE account = $account AND through = $through

-- name: claims
-- A run or a closure that is at work has booked some of what it has yet to note.
SELECT payable AS place, NULL AS owner, 'the interest that is accrued and unpaid' AS subject,
    payable AS account, -coalesce(sum(div(accrued, {grains}) + ahead - paid), 0) AS amount
FROM (SELECT settings FROM nights WHERE step = 'done' ORDER BY id DESC LIMIT 1) AS last_run
CROSS JOIN json_each(settings -> 'products') AS product (name, terms)
CROSS JOIN LATERAL (SELECT (terms -> 'interest' ->> 'payable') COLLATE "C") AS _ (payable)
LEFT JOIN deposits ON deposits.product = product.name
WHERE payable > $after
  AND NOT EXISTS (SELECT FROM nights WHERE step NOT IN ('cut', 'done'))
  AND NOT EXISTS (SELECT FROM closures WHERE step <> 'done')
GROUP BY payable
