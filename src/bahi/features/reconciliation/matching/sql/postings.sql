-- name: of_journal
-- This one runs on a shard, and the others on the ledger's own schema.
SELECT json_agg(moved) FROM (
    SELECT seq, created_at, effective_at, type, kind, reference, metadata::text, target_id, origin, amount
    FROM (
        SELECT seq, sum(amount) AS amount FROM postings
        WHERE seq > $after AND seq <= $until AND account_id = $account_id
        GROUP BY seq
    ) AS sums
    JOIN entries USING (seq)
    WHERE entries.seq > $after AND entries.seq <= $until
    ORDER BY seq
) AS moved

-- name: marks
SELECT * FROM recon_marks

-- name: advance
-- It returns no row if another server got there first.
INSERT INTO recon_marks AS mark (source, shard, seq, created_at)
VALUES ($source, $shard, $through, $created_at)
ON CONFLICT (source, shard) DO UPDATE SET seq = $through, created_at = $created_at
    WHERE mark.seq = $after
RETURNING seq

-- name: add
-- A snapshot's late arrivals are added early. They are met again in their own range, and skipped.
WITH moved AS (
    SELECT *, (effective_at AT TIME ZONE $zone)::date AS day
    FROM json_to_recordset($moved::json) AS _ (
        seq bigint, created_at timestamptz, effective_at timestamptz, type text, kind text,
        reference text, metadata text, target_id text, origin text, amount numeric
    )
    WHERE amount <> 0 AND (seq <= $through OR seq = ANY ($late_arrivals))
), added AS (
    INSERT INTO recon_postings
        (source, day, amount, entry_id, type, target_id, kind, reference, key, batch)
    SELECT $source::bigint, day, amount,
        coalesce(origin, 'je_'
            || lpad(to_hex((extract(epoch FROM created_at) * 1000000)::bigint), 14, '0')
            || lpad(to_hex($shard::integer), 3, '0') || lpad(to_hex(seq), 12, '0')),
        type, CASE WHEN type IN ('reversal', 'adjustment') THEN target_id END, kind, reference,
        recon_key(reference, $is_bank), left(metadata::json ->> 'batch', 255)
    FROM moved WHERE day >= coalesce($since::date, '-infinity')
      AND (origin IS NULL OR NOT EXISTS (
        SELECT FROM recon_postings WHERE entry_id = origin AND source = $source OFFSET 0
      ))
)
UPDATE recon_marks
SET earlier = earlier + (SELECT coalesce(sum(amount), 0) FROM moved WHERE day < $since AND seq <= $through)
WHERE source = $source AND shard = $shard
