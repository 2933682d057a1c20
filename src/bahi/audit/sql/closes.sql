-- name: recorded_at
SELECT recorded_at($seq)

-- name: intruder
SELECT min(seq + 0) FROM entries WHERE effective_at < $ends_at AND seq > $seq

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
