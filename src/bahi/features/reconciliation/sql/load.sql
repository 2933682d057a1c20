-- name: prepare
CREATE TEMP TABLE staged (
    statement integer, place integer, day date, amount numeric, fee numeric, tax numeric, kind text,
    own_id text, refs text, text text, batch text COLLATE "C", batch_reference text, batch_day date
) ON COMMIT DROP

-- name: prepare_batches
CREATE TEMP TABLE IF NOT EXISTS batches (
    source bigint, batch text COLLATE "C", reference text, day date
) ON COMMIT DELETE ROWS

-- name: index
CREATE INDEX ON staged (statement)

-- name: analyse
ANALYZE staged (statement, batch)

-- name: add_statement
-- Only balances can show that two statements are one. A page that carries on from another within
-- a day has no line in common with it, however alike they look.
INSERT INTO recon_statements
    (file, source, account, opening, closing, lines, net, first_day, last_day, flaws, is_repeat)
SELECT $file::bigint, $source::bigint, $account, $opening::numeric, $closing::numeric,
    $lines::integer, $net::numeric, $first_day::date, $last_day::date, $flaws,
    EXISTS (
        SELECT FROM recon_statements
        WHERE (source, last_day, first_day, opening, closing, lines, net)
            = ($source, $last_day, $first_day, $opening, $closing, $lines, $net)
    )
RETURNING id, is_repeat, EXISTS (
    SELECT FROM recon_statements
    WHERE source = $source AND (
        last_day = $first_day AND closing = $opening AND opening <> $opening
        OR first_day = $last_day AND opening = $closing AND closing <> $closing
    )
) AS is_next_page

-- name: add_lines
-- A line is known by its sender's id, or else by all that it says. Equal lines in one statement
-- are numbered, so they stay apart while the same lines of another file fall on them.
WITH known AS (
    SELECT *, row_number() OVER () AS number, substr(sha256(convert_to(
        CASE WHEN own_id IS NULL THEN concat_ws('|', day, amount, fee, tax, refs, text)
            ELSE concat_ws('|', own_id, CASE WHEN $is_bank THEN day END, amount, fee, tax, kind)
        END, 'UTF8')), 1, 15) AS digest,
        -- Nothing settles later at a bank, so its line is all that left the account.
        $is_bank OR $fees_at_capture AND amount <> 0 AND kind <> 'payout' AS is_net
    FROM staged WHERE statement = $number
), repeats AS (
    SELECT unnest(array_agg(number ORDER BY number)) AS number, generate_series(1, count(*)) AS nth
    FROM (SELECT digest FROM known GROUP BY digest HAVING count(*) > 1) AS _ JOIN known USING (digest)
    GROUP BY digest
), numbered AS (
    SELECT known.*, coalesce(nth, 1) + CASE WHEN $is_next_page THEN (
        SELECT count(*) FROM recon_lines WHERE source = $source AND digest = known.digest
    ) ELSE 0 END AS occurrence
    FROM known LEFT JOIN repeats USING (number)
), sought AS (
    SELECT numbered.*, old.id AS old_id, old.batch AS old_batch FROM numbered
    LEFT JOIN recon_lines AS old
        ON (old.source, old.digest, old.occurrence) = ($source, numbered.digest, numbered.occurrence)
), batched AS (
    -- A provider's line may first be reported before it has a payout.
    UPDATE recon_lines SET batch = sought.batch, batched_by = $statement FROM sought
    WHERE id = old_id AND old_batch IS NULL AND sought.batch IS NOT NULL AND NOT $is_bank
), added AS (
    INSERT INTO recon_lines (
        source, statement, day, place, occurrence, digest,
        amount, fee, tax, kind, own_id, refs, text, batch
    )
    SELECT $source::bigint, $statement::bigint, day, place, occurrence, digest,
        CASE WHEN is_net THEN amount - fee - tax ELSE amount END,
        CASE WHEN is_net THEN 0 ELSE fee END,
        CASE WHEN is_net THEN 0 ELSE tax END,
        kind, own_id, coalesce(string_to_array(refs, chr(31)), '{}'), coalesce(text, ''), batch
    FROM sought WHERE old_id IS NULL ORDER BY number
    RETURNING 1
)
UPDATE recon_statements SET new_lines = (SELECT count(*) FROM added) WHERE id = $statement

-- name: name_batches
INSERT INTO batches
SELECT $source::bigint, batch, max(batch_reference), max(batch_day)
FROM staged WHERE statement = $number AND batch IS NOT NULL GROUP BY batch

-- name: note_amendments
UPDATE recon_payouts AS payout SET amended_by = amended_by || $file::bigint
FROM batches
WHERE (payout.source, payout.batch) = (batches.source, batches.batch) AND (
    batches.day > payout.day OR coalesce(batches.reference, payout.reference) IS DISTINCT FROM payout.reference
)

-- name: total_payouts
-- A payout is what its own line says, or else what its batch comes to. One whose amount changes
-- is matched afresh.
WITH named AS (
    SELECT source, batch, max(reference) AS reference, max(day) AS day FROM batches GROUP BY source, batch
), totals AS (
    SELECT named.*, sums.* FROM named, LATERAL (
        SELECT -sum(amount) FILTER (WHERE kind = 'payout') AS stated,
            sum(amount - fee - tax) AS net, sum(fee) AS fee, sum(tax) AS tax, count(*) AS lines,
            bool_or(kind <> 'payout') AS is_itemised, max(day) AS last_day
        FROM recon_lines WHERE source = named.source AND batch = named.batch
    ) AS sums
    WHERE lines > 0
), unmatched AS (
    DELETE FROM recon_matches WHERE pairing = 'payout' AND match IN (
        SELECT match FROM totals
        JOIN recon_payouts AS payout USING (source, batch)
        JOIN recon_matches ON item = payout.id
        WHERE payout.amount <> coalesce(stated, net)
    )
)
INSERT INTO recon_payouts AS payout (source, batch, reference, day, amount, fee, tax, leftover, lines)
SELECT source, batch, reference, coalesce(day, last_day), coalesce(stated, net), fee, tax,
    CASE WHEN stated IS NOT NULL AND is_itemised THEN net ELSE 0 END, lines
FROM totals
ORDER BY coalesce(day, last_day), batch
ON CONFLICT (source, batch) DO UPDATE
SET reference = coalesce(excluded.reference, payout.reference),
    day = greatest(excluded.day, payout.day),
    (amount, fee, tax, leftover, lines)
        = (excluded.amount, excluded.fee, excluded.tax, excluded.leftover, excluded.lines)
