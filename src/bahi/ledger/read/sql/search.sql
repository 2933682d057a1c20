-- A search is `entries`, the conditions that were asked for, and an order.

-- name: entries
SELECT seq, created_at, origin FROM entries AS entry WHERE seq > $above AND seq < $below

-- name: at_home
AND origin IS NULL

-- name: key
AND seq = (SELECT seq FROM idempotency_keys WHERE digest = key_digest($key))

-- name: reference
AND reference = $reference

-- name: kind
AND kind = $kind

-- name: type
AND type = $type

-- name: template
AND template ->> 'name' = $template

-- name: linked_to
AND target_id = $linked_to

-- name: forced
AND forced = $forced

-- name: quiet_account
-- No index has an account's lines in recorded order. A quiet account's are all read and sorted.
AND seq = ANY (ARRAY(
    SELECT seq FROM postings WHERE account_id = $account_id
    UNION ALL
    SELECT seq FROM reservations WHERE account_id = $account_id
))

-- name: busy_account
-- A busy account's lines come soon enough in the journal. OFFSET 0 keeps this a probe for each entry.
AND seq BETWEEN (SELECT opened_seq FROM accounts WHERE id = $account_id) AND greatest(
    (SELECT last_seq FROM accounts WHERE id = $account_id),
    (SELECT max(seq) FROM reservations WHERE account_id = $account_id)
)
AND EXISTS (
    SELECT FROM postings WHERE seq = entry.seq AND account_id + 0 = $account_id
    UNION ALL
    SELECT FROM reservations WHERE seq = entry.seq AND account_id = $account_id
    OFFSET 0
)

-- name: start
-- No entry is effective more than five minutes after it was recorded, so the scan can skip ahead.
AND effective_at >= $start AND seq > (SELECT seq_before($start - interval '5 minutes'))

-- name: end
AND effective_at < $end

-- name: recorded_start
AND seq > $earlier AND seq <> ALL ($earlier_late)

-- name: recorded_end
AND seq <= $horizon AND (seq <= $through OR seq = ANY ($late_arrivals))

-- name: metadata_key
-- The index is built behind the writer, so the entries that it has not reached are read as well.
AND seq IN (
    SELECT seq FROM metadata_index
    WHERE name = $metadata_key AND digest = key_digest($metadata_value) AND seq <= $indexed
    UNION ALL
    SELECT seq FROM entries WHERE seq > $indexed AND metadata ->> $metadata_key = $metadata_value
)

-- name: reach
AND NOT EXISTS (
    SELECT FROM (
        SELECT seq, account_id FROM postings UNION ALL SELECT seq, account_id FROM reservations
    ) AS line
    JOIN accounts ON id = account_id
    WHERE line.seq = entry.seq AND shard >= 0 AND NOT is_reached(name, $reach)
    OFFSET 0
)

-- name: oldest_first
ORDER BY seq LIMIT $limit

-- name: newest_first
ORDER BY seq DESC LIMIT $limit

-- name: claim
SELECT coalesce((SELECT seq FROM idempotency_keys WHERE digest = key_digest($key)), 0)

-- name: indexed
SELECT coalesce((SELECT seq FROM followers WHERE name = 'metadata:' || $name), 0) AS seq
FROM metadata_keys WHERE name = $name

-- name: open_holds
SELECT seq, recorded_at(seq) AS created_at,
    (SELECT id FROM holds WHERE seq = open_holds.seq) AS origin
FROM open_holds
WHERE account_id = $account_id AND seq > $above
ORDER BY seq LIMIT $limit
