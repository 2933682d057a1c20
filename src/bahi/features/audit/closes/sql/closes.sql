-- name: recorded_at
SELECT recorded_at($seq)

-- name: late_entry
-- The earliest entry that is effective in the period and was recorded after its close. A reopening
-- goes back from the period's end, so it covers this one last. No index may give the order.
SELECT seq, effective_at FROM entries WHERE effective_at < $ends_at AND seq > $seq
ORDER BY extract(epoch FROM effective_at), seq LIMIT 1

-- name: balances
-- These accounts as of the period's end and of the record `seq`. A checkpoint stands for an
-- account's pruned postings, so it is of use only if they all came before both.
SELECT name, type, currency,
    coalesce(checkpoint.debits, 0) + posted.debits AS debits,
    coalesce(checkpoint.credits, 0) + posted.credits AS credits,
    coalesce(checkpoint.last_effective_at >= $ends_at OR checkpoint.last_seq > $seq, false)
        AS is_archived
FROM accounts
LEFT JOIN checkpoints AS checkpoint ON account_id = id,
LATERAL (
    SELECT coalesce(sum(greatest(amount, 0)), 0) AS debits,
        coalesce(sum(greatest(-amount, 0)), 0) AS credits
    FROM postings
    WHERE account_id = accounts.id AND effective_at < $ends_at
      AND seq > (SELECT through FROM pruned) AND seq <= $seq
) AS posted
WHERE name = ANY ($names) AND shard >= 0

-- name: opened
-- A shared account counts on its own shard alone.
SELECT count(*) FROM accounts WHERE shard = $shard AND opened_seq <= $seq

-- name: opened_of
SELECT count(*) FROM accounts WHERE shard = $shard AND opened_seq <= $seq AND name = ANY ($names)
