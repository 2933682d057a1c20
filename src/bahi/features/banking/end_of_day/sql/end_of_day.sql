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
-- On a shard, the next names within the products' prefixes. Those that no product covers are given
-- too, with no product, or else a chunk might read millions of them to find its own.
SELECT product, name, status, shared, (
    SELECT coalesce(sum(abs(amount)), 0) FROM postings
    WHERE product IS NOT NULL AND NOT shared AND last_effective_at >= $start AND account_id = next.id
      AND effective_at >= $start AND effective_at < $end AND seq <= $through
) AS moved_in_the_day
FROM (
    SELECT DISTINCT ON (name) found.* FROM unnest($prefixes::text[]) AS prefix, LATERAL (
        SELECT id, name, type, currency, status, shard, shared, opened_seq, last_effective_at
        FROM accounts WHERE name > $after AND name >= prefix AND name < prefix || ';'
        ORDER BY name LIMIT $limit
    ) AS found
    ORDER BY name LIMIT $limit
) AS next
LEFT JOIN unnest($products::text[], $prefixes::text[], $currencies::text[]) AS _ (product, prefix, code)
    ON is_under(name, prefix) AND currency = code
    AND shard = $shard AND type = 'liability' AND opened_seq <= $through
ORDER BY name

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

-- name: deposits
SELECT account, product, shard, day, closing, moved, closed, due FROM deposits
WHERE account > $after ORDER BY account LIMIT $limit

-- name: paid
UPDATE deposits SET paid = paid + due, paid_on = day
WHERE account = ANY ($accounts) AND day = $day AND paid_on IS DISTINCT FROM day

-- name: unpaid
-- Of the next deposits.
SELECT product, sum(div(accrued, $grains) + ahead - paid) AS unpaid, count(*), max(account) AS last
FROM (SELECT * FROM deposits WHERE account > $after ORDER BY account LIMIT $limit) AS next
GROUP BY product

-- name: show_progress
UPDATE nights SET done = $done WHERE id = $id AND turn = $turn
RETURNING set_config('synchronous_commit', 'local', true)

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
