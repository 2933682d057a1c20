-- name: accounts
-- Each is checked from its own shard. The ledger's own, between shards, are on none.
SELECT id, name, currency, shared, clears_within, now() FROM accounts
WHERE id BETWEEN $low AND $high AND clearing AND shard = $shard ORDER BY id

-- name: items
-- One shard's postings by reference, on the normal side. An item dates from when it was last clear.
-- What is archived has no reference here, and is among the postings that have none.
WITH account AS (
    SELECT id, created_at, CASE WHEN type IN ('asset', 'expense') THEN 1 ELSE -1 END AS side
    FROM accounts WHERE name = $name
), lines AS (
    SELECT coalesce((SELECT reference FROM entries WHERE seq = postings.seq), '') AS reference,
        effective_at, seq, amount
    FROM postings
    WHERE account_id = (SELECT id FROM account) AND seq > (SELECT through FROM pruned)
    UNION ALL
    SELECT '', last_effective_at, 0, debits - credits FROM checkpoints
    WHERE account_id = (SELECT id FROM account) AND debits <> credits
), running AS (
    SELECT *, sum(amount) OVER (
        PARTITION BY reference ORDER BY effective_at, seq ROWS UNBOUNDED PRECEDING
    ) - amount AS before
    FROM lines WHERE $after::text IS NULL OR reference > $after
)
SELECT reference, sum(amount) * (SELECT side FROM account) AS amount,
    max(effective_at) FILTER (WHERE before = 0) AS since
FROM running GROUP BY reference HAVING sum(amount) <> 0 ORDER BY reference COLLATE "C"

-- name: wait_for_other_shards
SET LOCAL idle_in_transaction_session_timeout = '1h'

-- name: account
SELECT clearing, currency, clears_within, now() FROM accounts WHERE name = $name AND shard <> -1
