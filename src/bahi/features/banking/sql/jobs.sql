-- name: waits
SELECT greatest(now() - min(sent_at), interval '0'), greatest(now() - min(hand_out_at), interval '0')
FROM transfers WHERE rail = $rail AND hand_out_at IS NOT NULL

-- name: last_ended
SELECT max(id)::date FROM nights WHERE step = 'done'

-- name: loose_ends
SELECT * FROM (
    SELECT 'transfers whose outcome is not booked', count(*), min(id) FROM transfers
    WHERE due_at IS NOT NULL AND least(created_at, effective_at) < $end AND stuck_at IS NULL
    UNION ALL
    SELECT 'transfers that are stuck', count(*), min(id) FROM transfers
    WHERE due_at IS NOT NULL AND least(created_at, effective_at) < $end AND stuck_at IS NOT NULL
    UNION ALL
    SELECT 'closures of accounts that are not finished', count(*), min(id) FROM closures
    WHERE step <> 'done' AND created_at < $end
    UNION ALL
    SELECT 'transfers that are still in flight', count(*), min(id) FROM transfers
    -- `departed_at` is a recorded time, which is in the future while the head is.
    WHERE (departed_at < $end OR departed_at > now() AND created_at < $end) AND cleared_at IS NULL
) AS _ (what, count, example)
WHERE count > 0
