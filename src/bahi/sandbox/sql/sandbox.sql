-- name: is_due
SELECT FROM transfers WHERE rail = $rail AND hand_out_at <= now() LIMIT 1

-- name: at_work
SELECT id FROM transfers WHERE due_at <= now() AND rail = $rail LIMIT 100

-- name: now
-- This and all that follow run on the network's own books.
SELECT now()

-- name: receive
-- The first copy of a lost payment never arrives. A batch settles as it comes, and so does a gross
-- payment; the rest wait for a cycle. A copy of an id that has arrived changes nothing, whatever
-- its amount, and the bank is told again what became of the first.
WITH sent AS (
    SELECT sent.*, fate <> 'lost' OR EXISTS (
        SELECT FROM sandbox_rail_payments WHERE rail = $rail AND id = sent.id COLLATE "C"
    ) AS arrives
    FROM unnest($ids::text[], $amounts::text[]::numeric[], $fates::text[], $cycles::text[])
        AS sent (id, amount, fate, cycle)
)
INSERT INTO sandbox_rail_payments AS old (rail, id, amount, fate, receipts, cycle, settled_at, to_tell)
SELECT $rail, id, amount, fate, arrives::integer, CASE WHEN settles THEN cycle END,
    CASE WHEN settles THEN now() END, settles::integer
FROM sent, LATERAL (SELECT arrives AND fate <> 'rejected' AND cycle IS NOT NULL) AS _ (settles)
ON CONFLICT (rail, id) DO UPDATE
SET receipts = old.receipts + 1, to_tell = old.to_tell + 1,
    amount = CASE WHEN old.receipts = 0 THEN excluded.amount ELSE old.amount END,
    fate = CASE WHEN old.receipts = 0 THEN excluded.fate ELSE old.fate END,
    cycle = CASE WHEN old.receipts = 0 THEN excluded.cycle ELSE old.cycle END,
    settled_at = CASE WHEN old.receipts = 0 THEN excluded.settled_at ELSE old.settled_at END

-- name: received
SELECT id, fate FROM sandbox_rail_payments WHERE rail = $rail AND id = ANY ($ids) AND receipts > 0

-- name: cycle
UPDATE sandbox_rail_payments
SET cycle = coalesce(cycle, $cycle), settled_at = coalesce(settled_at, now()),
    return_cycle = CASE WHEN fate = 'returned' THEN $cycle END,
    returned_at = CASE WHEN fate = 'returned' THEN now() END,
    to_tell = to_tell + 1
WHERE rail = $rail AND receipts > 0 AND fate NOT IN ('rejected', 'inward')
  AND (cycle IS NULL OR fate = 'returned' AND return_cycle IS NULL)
RETURNING cycle, return_cycle

-- name: send_in
INSERT INTO sandbox_rail_payments (rail, id, amount, fate, inward, receipts, settled_at, to_tell)
VALUES ($rail, $id, $amount, 'inward', $inward, 1, now(), 1)

-- name: tell_again
UPDATE sandbox_rail_payments SET to_tell = to_tell + 1 WHERE rail = $rail AND receipts > 0

-- name: news
SELECT * FROM sandbox_rail_payments WHERE rail = $rail AND to_tell > 0
ORDER BY fate = 'inward' LIMIT $limit

-- name: told
UPDATE sandbox_rail_payments AS payment SET to_tell = 0
FROM unnest($ids::text[], $counts::integer[]) AS told (id, count)
WHERE rail = $rail AND payment.id = told.id COLLATE "C" AND to_tell = count

-- name: lines
SELECT settled_at, id, CASE WHEN fate = 'inward' THEN amount ELSE -amount END,
    CASE WHEN fate = 'inward' THEN 'received' ELSE 'paid' END
FROM sandbox_rail_payments WHERE rail = $rail AND settled_at IS NOT NULL
UNION ALL
SELECT returned_at, id, amount, 'returned'
FROM sandbox_rail_payments WHERE rail = $rail AND returned_at IS NOT NULL
ORDER BY 1, 2, 3
