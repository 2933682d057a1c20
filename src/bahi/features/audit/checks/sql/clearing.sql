-- name: accounts
-- Each is checked from its own shard. The ledger's own, between shards, are on none.
SELECT id, name, currency, scale, shared, clears_within, now()
FROM accounts JOIN currencies ON code = currency
WHERE id BETWEEN $low AND $high AND clearing AND shard = $shard ORDER BY id

-- name: lines
-- One shard's postings, on the normal side. Those that are pruned come as a line for each item.
-- Until they have all been itemised, the rest of them is among the postings that have no reference.
WITH account AS (
    SELECT id, CASE WHEN type IN ('asset', 'expense') THEN 1 ELSE -1 END AS side
    FROM accounts WHERE name = $name
), booked AS (
    SELECT coalesce((SELECT reference FROM entries WHERE seq = postings.seq), '') AS reference,
        effective_at, seq, amount
    FROM postings
    WHERE account_id = (SELECT id FROM account) AND seq > (SELECT through FROM pruned)
    UNION ALL
    SELECT reference, since, 0, amount FROM pruned_items WHERE account_id = (SELECT id FROM account)
    UNION ALL
    SELECT '', last_effective_at, 0, rest FROM checkpoints AS checkpoint, LATERAL (
        SELECT debits - credits - coalesce(sum(amount), 0) FROM pruned_items
        WHERE account_id = checkpoint.account_id
    ) AS _ (rest)
    WHERE account_id = (SELECT id FROM account) AND rest <> 0
), lines AS (
    SELECT reference, effective_at, seq, amount * (SELECT side FROM account) AS amount
    FROM booked WHERE $after::text IS NULL OR reference > $after
)

-- name: each_line
SELECT reference, effective_at, amount FROM lines ORDER BY reference COLLATE "C", effective_at, seq

-- name: each_item
-- As one line, which dates from when the item was last clear.
SELECT reference, max(effective_at) FILTER (WHERE before = 0), sum(amount)
FROM (
    SELECT *, sum(amount) OVER (
        PARTITION BY reference ORDER BY effective_at, seq ROWS UNBOUNDED PRECEDING
    ) - amount AS before
    FROM lines
) AS running
GROUP BY reference HAVING sum(amount) <> 0 ORDER BY reference COLLATE "C"

-- name: wait_for_other_shards
SET LOCAL idle_in_transaction_session_timeout = '1h'

-- name: account
SELECT clearing, currency, clears_within, now() FROM accounts WHERE name = $name AND shard <> -1
