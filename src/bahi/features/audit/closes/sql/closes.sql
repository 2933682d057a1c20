-- name: recorded_at
SELECT recorded_at($seq)

-- name: head
SELECT seq FROM head

-- name: late_entry
-- The earliest entry that is effective in the period, among some that came after its close. A
-- reopening goes back from the period's end, so it covers this one last. No index may give the order.
SELECT effective_at, seq FROM entries WHERE effective_at < $ends_at AND seq > $after AND seq <= $until
ORDER BY extract(epoch FROM effective_at), seq LIMIT 1

-- name: next_accounts
-- A shared account is listed by its own shard alone.
SELECT name, type, currency FROM accounts
WHERE name > $after AND shard = $shard AND opened_seq <= $seq ORDER BY name LIMIT $limit

-- name: next_postings
-- For each account, its checkpoint and the sums of its next postings, as of the period's end and of
-- the record `seq`. A checkpoint is of use only if the postings that it stands for came before both.
-- "+ 0" leaves only the index that has an account's postings in order.
SELECT name, type, currency, shard = $shard AND opened_seq <= $seq AS is_own,
    coalesce(checkpoint.debits, 0) AS pruned_debits, coalesce(checkpoint.credits, 0) AS pruned_credits,
    checkpoint.last_seq AS pruned_seq, checkpoint.last_effective_at AS pruned_until,
    coalesce(checkpoint.last_effective_at >= $ends_at OR checkpoint.last_seq > $seq, false)
        AS is_archived,
    posted.*
FROM unnest($names::text[], $times::timestamptz[], $seqs::bigint[]) AS _ (asked, after_at, after_seq)
CROSS JOIN LATERAL (
    SELECT id, name, type, currency, shard, opened_seq FROM accounts
    WHERE name = asked COLLATE "C" AND shard >= 0 OFFSET 0
) AS account
LEFT JOIN LATERAL (SELECT * FROM checkpoints WHERE account_id = id OFFSET 0) AS checkpoint ON true
CROSS JOIN LATERAL (
    SELECT count(*) AS postings, coalesce(sum(greatest(amount, 0)), 0) AS debits,
        coalesce(sum(greatest(-amount, 0)), 0) AS credits, max(effective_at) AS last_at,
        (array_agg(seq ORDER BY effective_at DESC, seq DESC))[1] AS last_seq
    FROM (
        SELECT effective_at, seq, amount FROM postings
        WHERE account_id = account.id AND effective_at < $ends_at
          AND (effective_at, seq) > (coalesce(after_at, '-infinity'), after_seq)
          AND seq + 0 > (SELECT through FROM pruned) AND seq + 0 <= $seq
        ORDER BY effective_at, seq FETCH FIRST ($limit::bigint) ROWS WITH TIES
    ) AS next
) AS posted

-- name: last_account
SELECT coalesce(max(id), 0) FROM accounts

-- name: opened
SELECT count(*) FROM accounts
WHERE id > $after::bigint AND id <= $until::bigint AND shard = $shard AND opened_seq <= $seq
