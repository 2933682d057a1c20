-- name: named
SELECT * FROM accounts WHERE name = ANY ($names)

-- name: existing
SELECT name FROM accounts WHERE name = ANY ($names)

-- name: list
SELECT * FROM accounts
WHERE shard = $shard AND name > $after AND ($prefix::text IS NULL OR is_under(name, $prefix))
  AND is_reached(name, $reach)

-- name: only_clearing
AND clearing

-- name: by_name
ORDER BY name LIMIT $limit

-- name: shared_liabilities
SELECT name FROM accounts
WHERE is_under(name, $prefix) AND shard = $shard AND currency = $currency
  AND type = 'liability' AND shared AND status <> 'closed'

-- name: changes
SELECT * FROM changes
WHERE account_id = $account_id AND seq > $after AND type <> 'account.confirmed'
ORDER BY seq LIMIT $limit

-- name: currency
SELECT code, scale FROM currencies WHERE code = $code

-- name: currencies
SELECT code, scale FROM currencies WHERE code > $after ORDER BY code LIMIT $limit

-- name: metadata_keys
SELECT name FROM metadata_keys WHERE name > $after ORDER BY name LIMIT $limit

-- name: balances
SELECT name, type, currency, shared, overdraft_limit,
    debits, credits, pending_debits, pending_credits, version
FROM accounts WHERE name = ANY ($names)

-- name: past_balances
SELECT name, type, currency, past.debits, past.credits
FROM accounts_with_state,
    totals(state, coalesce($before::timestamptz, 'infinity'), $through, $late_arrivals, $archived) AS past
WHERE name = ANY ($names)

-- name: balances_in_snapshot
-- The present counters, less what has come since. "+ 0" keeps the planner on that short range.
SELECT name, type, currency, shared, overdraft_limit,
    debits - later.posted_debits AS debits, credits - later.posted_credits AS credits,
    pending_debits - later.held_debits AS pending_debits,
    pending_credits - later.held_credits AS pending_credits,
    version - later.entries AS version
FROM accounts, LATERAL (
    SELECT count(DISTINCT seq) AS entries,
        coalesce(sum(posted * greatest(amount, 0)), 0) AS posted_debits,
        coalesce(sum(posted * greatest(-amount, 0)), 0) AS posted_credits,
        coalesce(sum(held * greatest(amount, 0)), 0) AS held_debits,
        coalesce(sum(held * greatest(-amount, 0)), 0) AS held_credits
    FROM (
        SELECT seq, account_id, amount, 1 AS posted, 0 AS held FROM postings
        UNION ALL
        SELECT seq, account_id, amount, 0, CASE WHEN released THEN -1 ELSE 1 END FROM reservations
    ) AS lines
    WHERE seq > $through AND seq <> ALL ($late_arrivals) AND account_id + 0 = id
) AS later
WHERE name = ANY ($names)

-- name: overdrawn
SELECT * FROM accounts
WHERE name > $after AND is_reached(name, $reach)
  AND overdraft_limit + CASE
        WHEN type IN ('asset', 'expense') THEN debits - credits - pending_credits
        ELSE credits - debits - pending_debits
      END < 0
ORDER BY name LIMIT $limit
