-- name: prepare
SET LOCAL work_mem = '64MB';
CREATE TEMP TABLE uncleared (
    day date, first bigint, amount numeric, reference text, state text, batch text,
    entry_id text, case_id bigint
) ON COMMIT DROP

-- name: itemise
-- A *part* is an amount under a name, which is mostly a payment's reference. An entry that settles
-- a whole batch is shared out among the batch's lines, by parts that come to 0.
WITH items AS MATERIALIZED (
    SELECT id, type, day, amount, kind, reference, batch, entry_id, is_settlement, state, case_id,
        recon_key(reference, false) AS key,
        CASE WHEN state = 'amount_differs' THEN -case_id ELSE coalesce(match, id) END AS item_group
    FROM recon_states WHERE source = $source AND type <> 'payout' AND amount <> 0
), item_groups AS (
    SELECT item_group, max(batch) FILTER (WHERE type = 'line') AS batch,
        bool_or(type = 'line') AS is_reported,
        coalesce(min(key) FILTER (WHERE type = 'posting'), min(key), 'group ' || item_group) AS name
    FROM items WHERE NOT is_settlement GROUP BY item_group
), payouts AS (
    -- Those that came on one line of the bank may have been booked as one.
    SELECT batch, reference, match, min(batch) OVER (PARTITION BY coalesce(match, id)) AS bundle
    FROM recon_payouts LEFT JOIN recon_matches ON item = id AND pairing = 'payout'
    WHERE source = $source
), settlements AS (
    SELECT items.*, CASE WHEN NOT EXISTS (SELECT FROM item_groups WHERE name = key) THEN coalesce((
        SELECT min(bundle) FROM payouts
        WHERE key IN (recon_key(batch, false), recon_key(reference, false))
    ), (
        SELECT min(bundle) FROM recon_postings AS cash
        JOIN recon_matches AS own ON own.item = cash.id AND own.pairing = 'ledger'
        JOIN recon_matches AS line ON line.match = own.match AND line.pairing = 'ledger'
        JOIN recon_matches AS paid ON paid.item = line.item AND paid.pairing = 'payout'
        JOIN payouts ON payouts.match = paid.match
        WHERE cash.entry_id = items.entry_id AND cash.source <> $source AND items.batch IS NULL
    )) END AS bundle
    FROM items WHERE type = 'posting' AND is_settlement
), shared_out AS (
    SELECT items.*, bundle, CASE
        WHEN kind = 'transfer' THEN 'held' WHEN day < $since AND state <> 'matched' THEN 'earlier'
        ELSE name
    END AS name
    FROM items JOIN payouts USING (batch) LEFT JOIN item_groups USING (item_group)
    WHERE type = 'line' AND kind <> 'payout' AND bundle IN (SELECT bundle FROM settlements)
), parts AS (
    SELECT name, id, day, amount, reference, item_groups.batch, entry_id, case_id, CASE
        WHEN state <> 'matched' OR NOT is_reported THEN state
        WHEN item_groups.batch IS NULL THEN 'at_provider' ELSE 'paid_out'
    END AS state
    FROM items JOIN item_groups USING (item_group)
    WHERE type = 'posting' AND (is_reported OR state <> 'matched')  -- The others offset each other.
    UNION ALL
    SELECT coalesce('batch ' || bundle, key, 'group ' || item_group), id, day, amount, reference,
        coalesce(bundle, batch), entry_id, NULL, 'settlement'
    FROM settlements
    UNION ALL
    SELECT name, id, day, -amount, CASE WHEN name NOT IN ('held', 'earlier') THEN reference END,
        CASE WHEN name NOT IN ('held', 'earlier') THEN batch END, NULL, case_id,
        CASE WHEN name IN ('held', 'earlier') THEN name ELSE nullif(state, 'matched') END
    FROM shared_out
    UNION ALL
    SELECT 'batch ' || bundle, NULL, NULL, sum(amount), NULL, NULL, NULL, NULL, NULL
    FROM shared_out GROUP BY bundle
    UNION ALL
    SELECT 'earlier', 0, $since, earlier, NULL, NULL, NULL, NULL, 'earlier'
    FROM recon_marks WHERE source = $source AND earlier <> 0
), open AS (
    SELECT name FROM parts GROUP BY name HAVING sum(amount) <> 0
)
-- An item is told by its latest posting that is not settled, or by the part that has a case.
INSERT INTO uncleared
SELECT DISTINCT ON (name) day, min(id) OVER whole, sum(amount) OVER whole, reference,
    coalesce(parts.state, 'at_provider'), batch, entry_id, case_id
FROM parts JOIN open USING (name)
WINDOW whole AS (PARTITION BY name)
ORDER BY name, case_id IS NULL, state IS NULL, state = 'settlement', entry_id IS NULL,
    reference IS NULL, id DESC

-- name: page
SELECT * FROM uncleared WHERE (day, first) > ($day, $first) ORDER BY day, first LIMIT $limit

-- name: all
SELECT * FROM uncleared ORDER BY day, first

-- name: sums
SELECT state, day, sum(amount), count(*) FROM uncleared GROUP BY state, day ORDER BY state

-- name: head
-- Where no file states the provider's balance, it is what the lines leave after the payouts.
WITH latest AS (
    SELECT closing, last_day FROM recon_statements
    WHERE source = $source ORDER BY last_day DESC NULLS LAST, id DESC LIMIT 1
), held AS (
    SELECT coalesce(sum(amount - fee - tax), 0) AS net, coalesce(sum(fee + tax), 0) AS fees
    FROM recon_lines AS line
    WHERE source = $source AND kind <> 'payout' AND NOT EXISTS (
        SELECT FROM recon_payouts WHERE source = $source AND batch = line.batch AND day <= $today
    )
), paid_beyond AS (
    -- A payout that names no payments came out of those that are in no batch.
    SELECT coalesce(sum(amount - fee - tax), 0) AS net FROM recon_lines AS line
    WHERE source = $source AND kind = 'payout' AND NOT EXISTS (
        SELECT FROM recon_lines WHERE source = $source AND batch = line.batch AND kind <> 'payout'
    )
)
SELECT (SELECT max(created_at) FROM recon_marks WHERE source = $source) AS known_at,
    (SELECT coalesce(sum(earlier), 0) FROM recon_marks WHERE source = $source)
        + (SELECT coalesce(sum(amount), 0) FROM recon_postings WHERE source = $source) AS balance,
    coalesce((SELECT closing FROM latest), held.net + paid_beyond.net) AS reported_balance,
    (SELECT last_day FROM latest) AS reported_through,
    held.fees AS fees_to_book
FROM held, paid_beyond
