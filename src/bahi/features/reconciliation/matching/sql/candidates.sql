-- name: prepare
-- `work` is what one pairing has yet to match. Ours are postings or payouts, and theirs are lines.
CREATE TEMP TABLE IF NOT EXISTS work (
    id        bigint,
    apart     bigint,
    corrects  bigint,  -- The posting that it reverses or adjusts. Its own date then does not count.
    day       date,
    sign      integer,
    is_ours   boolean,
    is_copy   boolean DEFAULT false,  -- Of an item that has been matched.
    amount    numeric,
    key       text COLLATE "C",  -- For a line, that of the item of ours which it names.
    batch     text COLLATE "C"
) ON COMMIT DELETE ROWS;
CREATE TEMP TABLE IF NOT EXISTS ours (LIKE work INCLUDING DEFAULTS) ON COMMIT DELETE ROWS;
CREATE TEMP TABLE IF NOT EXISTS theirs (
    id bigint, apart bigint, day date, amount numeric, names text[] COLLATE "C", batch text COLLATE "C"
) ON COMMIT DELETE ROWS;
TRUNCATE work, ours, theirs

-- name: unseen_or_open
WITH wanted AS NOT MATERIALIZED (
    SELECT items.*, NULL::bigint AS apart FROM {items} AS items
    WHERE source = $source AND id > $examined
      AND NOT EXISTS (SELECT FROM recon_matches WHERE item = id AND item > $examined AND pairing = 'ledger')
    UNION ALL
    SELECT items.*, apart FROM recon_open AS open JOIN {items} AS items ON id = item
    WHERE open.source = $source AND pairing = 'ledger' AND item <= $examined
)

-- name: find_settlements
-- An entry that moves a provider's money to a bank is no payment, unless it resolves a case here.
, found AS (
    UPDATE recon_postings SET is_settlement = true
    WHERE id IN (
        SELECT id FROM wanted WHERE kind = ANY ($kinds)
        UNION ALL
        SELECT wanted.id FROM wanted
        JOIN recon_postings AS cash ON cash.source = ANY ($banks) AND cash.entry_id = wanted.entry_id
        WHERE NOT EXISTS (
            SELECT FROM recon_cases
            WHERE source = $source AND closed_at IS NULL AND entry_id = wanted.entry_id
        )
    )
    RETURNING id
)
DELETE FROM recon_open USING found WHERE item = id

-- name: postings
INSERT INTO ours (id, apart, corrects, day, amount, key, batch)
SELECT id, apart,
    CASE WHEN target_id IS NOT NULL THEN coalesce(
        (SELECT id FROM recon_postings WHERE source = $source AND entry_id = wanted.target_id), 0
    ) END,
    day, amount,
    coalesce(key, (SELECT key FROM recon_postings WHERE source = $source AND entry_id = wanted.target_id)),
    CASE WHEN $is_bank THEN recon_key(batch, true) END
FROM wanted WHERE NOT is_settlement

-- name: lines
-- A bank's line also goes by the names of the payout that it is.
INSERT INTO theirs
SELECT id, apart, day, amount,
    CASE WHEN $is_bank THEN refs || own_id || ARRAY(
        SELECT unnest(ARRAY[payout.batch, payout.reference])
        FROM recon_matches AS own
        JOIN recon_matches AS other USING (match, pairing)
        JOIN recon_payouts AS payout ON payout.id = other.item
        WHERE own.item = wanted.id AND pairing = 'payout'
    ) || text || recon_words(text) ELSE own_id || refs END,
    CASE WHEN $is_bank THEN batch END
FROM wanted WHERE amount <> 0 AND day >= $since AND ($is_bank OR kind NOT IN ('payout', 'transfer'))

-- name: batch_settlements
-- Cash that was booked a payment at a time belongs to the batch in which the provider paid it.
UPDATE ours SET batch = recon_key(line.batch, true)
FROM recon_postings AS cash
JOIN recon_postings AS capture
    ON capture.source = ANY ($providers) AND capture.key = recon_key(cash.reference, false)
JOIN recon_matches AS own ON own.item = capture.id AND own.pairing = 'ledger'
JOIN recon_matches AS other ON other.match = own.match AND other.pairing = 'ledger'
JOIN recon_lines AS line ON line.id = other.item AND line.batch IS NOT NULL
WHERE ours.id = cash.id AND ours.batch IS NULL AND cash.amount = line.amount - line.fee - line.tax

-- name: payouts
INSERT INTO ours (id, apart, day, amount, key, batch)
SELECT id, apart, day, amount, recon_key(coalesce(reference, batch), true), recon_key(batch, true)
FROM recon_payouts AS payout LEFT JOIN recon_open ON item = id AND pairing = 'payout'
WHERE payout.source = ANY ($providers) AND amount <> 0 AND day >= $since
  AND NOT EXISTS (SELECT FROM recon_matches WHERE item = id AND pairing = 'payout')

-- name: lines_near_payouts
INSERT INTO theirs
SELECT id, apart, day, amount, refs || own_id || text || recon_words(text), batch
FROM recon_lines AS line LEFT JOIN recon_open ON item = id AND pairing = 'payout'
WHERE line.source = $source AND amount <> 0
  AND day IN (SELECT day + generate_series(-$window::integer, $window) FROM ours GROUP BY day)
  AND NOT EXISTS (SELECT FROM recon_matches WHERE item = id AND pairing = 'payout')

-- name: analyse
ANALYZE ours, theirs

-- name: key_by_batch
-- Where no line names an item itself, one may name its batch.
UPDATE ours SET key = batch
WHERE batch IS NOT NULL AND NOT EXISTS (
    SELECT FROM theirs, unnest(names) AS name WHERE recon_key(name, true) = ours.key
)

-- name: plain_pairs
-- Nearly all items are one of the only two with their key, and agree. The rules would match them
-- too, in twice the time. A line that also names a shared key is left to them: a dispute that is won
-- names its payment and has its amount, but belongs with the dispute's two entries.
WITH keys AS (
    SELECT key, min(id) AS id, min(amount) AS amount, min(day) AS day,
        count(*) = 1 AND count(apart) = 0 AND count(corrects) = 0 AS is_sole
    FROM ours GROUP BY key
), named AS (
    SELECT keys.id AS posting, min(theirs.id) AS line, is_sole
    FROM theirs, unnest(names) AS name, keys
    WHERE key = recon_key(name, $is_bank)
    GROUP BY keys.id, is_sole, CASE WHEN NOT is_sole THEN theirs.id END
    HAVING NOT is_sole
        OR count(*) = 1 AND bool_and(theirs.amount = keys.amount AND abs(theirs.day - keys.day) <= $window)
), pairs AS (
    SELECT min(posting) AS posting, line FROM named GROUP BY line HAVING count(*) = 1 AND bool_and(is_sole)
), made AS (
    INSERT INTO recon_matches (item, match, pairing, rule)
    SELECT unnest(ARRAY[posting, line]) AS item, least(posting, line), $pairing, 'reference'
    FROM pairs ORDER BY item
), taken AS (
    DELETE FROM ours USING pairs WHERE id = posting
)
DELETE FROM theirs USING pairs WHERE id = line

-- name: put_ours_to_work
-- A correction goes with what it corrects, whichever way it moves the money.
INSERT INTO work (id, apart, corrects, day, sign, is_ours, amount, key, batch)
SELECT id, apart, corrects, day,
    sign(CASE WHEN corrects IS NULL THEN amount
        ELSE coalesce((SELECT amount FROM recon_postings WHERE id = corrects), amount) END),
    true, amount, key, batch
FROM ours

-- name: put_theirs_to_work
-- Of the keys that a line names, it takes one that has its amount, or its sign, or else the first.
WITH keys AS (
    SELECT key, min(amount) AS least, max(amount) AS most, sum(amount) AS total FROM ours GROUP BY key
), named AS (
    SELECT DISTINCT ON (id) id, key
    FROM theirs, unnest(names) WITH ORDINALITY AS _ (name, rank), keys
    WHERE key = recon_key(name, $is_bank)
    ORDER BY id, amount IN (least, most, total) DESC, sign(amount) IN (sign(least), sign(most)) DESC, rank
)
INSERT INTO work (id, apart, day, sign, is_ours, amount, key, batch)
SELECT id, apart, day, sign(amount), false, amount, key, batch FROM theirs LEFT JOIN named USING (id)

-- name: analyse_work
ANALYZE work

-- name: has_lines
SELECT EXISTS (SELECT FROM work WHERE NOT is_ours)

-- name: drop_others
-- A line that names an entry with no provider in it is that entry's, whatever payout has its amount.
DELETE FROM work USING theirs
WHERE work.id = theirs.id AND work.key IS NULL
  AND work.amount IN (SELECT amount FROM work WHERE is_ours) AND EXISTS (
    SELECT FROM unnest(names) AS name JOIN recon_postings AS cash ON cash.key = recon_key(name, true)
    WHERE cash.source = $source AND cash.amount = work.amount AND NOT EXISTS (
        SELECT FROM recon_postings WHERE entry_id = cash.entry_id AND source = ANY ($providers)
    )
    OFFSET 0
)

-- name: mark_copies
-- What repeats the reference and amount of a match must not pass for something else by its amount.
UPDATE work SET is_copy = true
FROM (
    SELECT id, key AS name FROM work
    WHERE is_ours AND day - $near::integer <= (SELECT max(day) FROM recon_lines WHERE source = $source)
    UNION ALL
    SELECT id, recon_key(name, $is_bank) FROM work JOIN theirs USING (id), unnest(names) AS name
) AS named
WHERE work.id = named.id AND EXISTS (
    SELECT FROM recon_postings AS first JOIN recon_matches AS own ON item = first.id
    WHERE first.key = named.name AND first.source = $source AND first.amount = work.amount
      AND abs(first.day - work.day) <= $near
      -- One that was reversed, written off or dismissed has had no line, so this may be the first.
      AND EXISTS (
        SELECT FROM recon_matches AS other JOIN recon_lines ON id = other.item
        WHERE other.match = own.match AND other.pairing = 'ledger' OFFSET 0
      )
    OFFSET 0
)
