-- name: accounts
WITH progress AS (
    SELECT id, name, clearing, coalesce(through, 0) AS through,
        coalesce(checkpoint.last_seq, 0) AS last_pruned
    FROM accounts
    LEFT JOIN itemised ON itemised.account_id = id
    LEFT JOIN checkpoints AS checkpoint ON checkpoint.account_id = id
    WHERE shard <> -1
)

-- name: behind
-- The clearing accounts that have pruned postings which their items do not count.
SELECT id, through, last_pruned FROM progress WHERE clearing AND through < last_pruned

-- name: named
AND name = $name

-- name: advance_all
-- For a pruning, before it moves the checkpoints. An account that is behind stays behind.
INSERT INTO itemised SELECT id, $through FROM progress WHERE clearing AND through >= last_pruned
ON CONFLICT (account_id) DO UPDATE SET through = excluded.through
RETURNING account_id

-- name: advance_one
-- It gives no row if another has counted these postings first.
INSERT INTO itemised AS old SELECT $id::integer, $through::bigint
WHERE $after::bigint = 0 OR EXISTS (SELECT FROM itemised WHERE account_id = $id FOR UPDATE)
ON CONFLICT (account_id) DO UPDATE SET through = excluded.through WHERE old.through = $after
RETURNING true

-- name: files
SELECT first_seq, last_seq, first_effective_at, last_effective_at,
    entries_sha256, postings_sha256, reservations_sha256, after_loss
FROM pruned_files WHERE last_seq > $after AND first_seq <= $through ORDER BY last_seq

-- name: lines_in_tables
WITH lines AS (
    SELECT account_id, coalesce(reference, '') COLLATE "C" AS reference, postings.effective_at,
        seq, amount
    FROM postings JOIN entries USING (seq)
    WHERE account_id = ANY ($ids) AND seq > $after AND seq <= $through
)

-- name: lines_given
WITH lines AS (
    SELECT $id::integer AS account_id, reference COLLATE "C" AS reference, effective_at, seq, amount
    FROM unnest($references::text[], $times::timestamptz[], $seqs::bigint[], $amounts::numeric[])
        AS given (reference, effective_at, seq, amount)
)

-- name: add_lines
, running AS (
    SELECT *, sum(amount) OVER (
        PARTITION BY account_id, reference ORDER BY effective_at, seq ROWS UNBOUNDED PRECEDING
    ) - amount AS before
    FROM (
        TABLE lines
        UNION ALL
        SELECT account_id, reference, since, 0, amount FROM pruned_items
        WHERE (account_id, reference) IN (SELECT account_id, reference FROM lines)
    ) AS old_and_new
), items AS (
    SELECT account_id, reference, sum(amount) AS amount,
        max(effective_at) FILTER (WHERE before = 0) AS since
    FROM running GROUP BY account_id, reference
), cleared AS (
    DELETE FROM pruned_items AS old USING items
    WHERE (old.account_id, old.reference) = (items.account_id, items.reference) AND items.amount = 0
)
INSERT INTO pruned_items SELECT * FROM items WHERE amount <> 0
ON CONFLICT (account_id, reference) DO UPDATE SET amount = excluded.amount, since = excluded.since

-- name: kept
SELECT id, name FROM itemised JOIN accounts ON id = account_id

-- name: through
SELECT through FROM itemised WHERE account_id = $id

-- name: items
SELECT reference, amount FROM pruned_items WHERE account_id = $id
