-- name: named
SELECT * FROM accounts WHERE name = $name

-- name: list
SELECT * FROM accounts
WHERE name > $after AND ($prefix::text IS NULL OR is_under(name, $prefix))
  AND is_reached(name, $reach)
ORDER BY name LIMIT $limit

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
FROM accounts,
    totals(
        accounts, coalesce($before::timestamptz, 'infinity'),
        (SELECT seq_before(coalesce($known_before::timestamptz, 'infinity')))
    ) AS past
WHERE name = ANY ($names)

-- name: overdrawn
SELECT * FROM accounts
WHERE name > $after AND is_reached(name, $reach)
  AND overdraft_limit + CASE
        WHEN type IN ('asset', 'expense') THEN debits - credits - pending_credits
        ELSE credits - debits - pending_debits
      END < 0
ORDER BY name LIMIT $limit

-- name: writable
SELECT current_setting('transaction_read_only') = 'off' AS writable FROM head
