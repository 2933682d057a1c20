-- name: true_head
-- A confirmation copies the head as it then was, so it cannot vouch for it.
WITH settings AS NOT MATERIALIZED (
    SELECT * FROM changes WHERE account_id IS NULL AND type NOT LIKE '%.confirmed'
), truth AS (
    SELECT (period ->> 'closed_through')::date AS closed_through,
        (period ->> 'closing_through')::date AS closing_through,
        (SELECT string_agg(name, ',') FROM json_array_elements_text(covers) AS name) AS policy
    FROM (
        SELECT
            (SELECT subject FROM settings WHERE type LIKE 'period.%' ORDER BY seq + 0 DESC LIMIT 1),
            (SELECT subject -> 'covers' FROM settings WHERE type LIKE 'policy.%'
             ORDER BY seq + 0 DESC LIMIT 1)
    ) AS latest (period, covers)
)

-- name: head
SELECT 0 AS place, 'the head differs from the journal: ' || wrong AS detail
FROM head, truth, concat_ws('; ',
    CASE WHEN head.closed_through IS DISTINCT FROM truth.closed_through THEN
        format('closed through %L, not %L', head.closed_through, truth.closed_through) END,
    CASE WHEN head.closing_through IS DISTINCT FROM truth.closing_through THEN
        format('closing through %L, not %L', head.closing_through, truth.closing_through) END,
    CASE WHEN head.policy IS DISTINCT FROM truth.policy THEN
        format('four eyes on %L, not %L', head.policy, truth.policy) END
) AS wrong
WHERE wrong <> ''

-- name: clock
SELECT 0 AS place, 'warning' AS level, format(
    'the head is in the future, at %s, so until then no record has its true created_at',
    created_at) AS detail
FROM head WHERE created_at > now() + $margin::interval

-- name: restore_head
UPDATE head
SET closed_through = truth.closed_through, closing_through = truth.closing_through,
    policy = truth.policy
FROM truth

-- name: journal
SELECT 0 AS place, seq, format('record %s is outside the journal, which ends at %s', seq, $head::bigint)
    AS detail
FROM (
    SELECT min(seq), max(seq) FROM entries UNION ALL SELECT min(seq), max(seq) FROM changes
    UNION ALL
    SELECT min(seq), max(seq) FROM postings UNION ALL SELECT min(seq), max(seq) FROM reservations
) AS ends (first, last), unnest(ARRAY[first, last]) AS seq
WHERE seq NOT BETWEEN 1 AND $head LIMIT 1

-- name: registers
SELECT 0 AS place, seq,
    format('the %s of record %s is not kept as it says', split_part(type, '.', 1), seq) AS detail
FROM changes
WHERE account_id IS NULL AND type NOT LIKE '%.confirmed' AND NOT CASE split_part(type, '.', 1)
    WHEN 'currency' THEN EXISTS (
        SELECT FROM currencies WHERE code = subject ->> 'code' AND scale::text = subject ->> 'scale')
    WHEN 'metadata_key' THEN EXISTS (SELECT FROM metadata_keys WHERE name = subject ->> 'name')
    WHEN 'chart' THEN EXISTS (
        SELECT FROM charts WHERE seq = changes.seq AND version::text = subject ->> 'version')
    ELSE true
END

-- name: currencies
SELECT 0 AS place, format('the %s accounts sum to %s posted and %s pending, not to 0',
    currency, sum(debits - credits), sum(pending_debits - pending_credits)) AS detail
FROM accounts GROUP BY currency
HAVING sum(debits - credits) <> 0
    OR sum(pending_debits - pending_credits) <> 0 AND NOT EXISTS (SELECT FROM reserves)

-- name: sums
SELECT 0 AS place, format('the %s checkpoints do not sum to 0', currency) AS detail
FROM checkpoints AS kept LEFT JOIN accounts ON id = account_id GROUP BY currency
HAVING sum(kept.debits - kept.credits) <> 0 OR sum(kept.pending_debits - kept.pending_credits) <> 0

-- name: digests
-- A key's place is the first four bytes of its digest.
WITH chosen AS (
    SELECT digest, seq, ('x' || encode(substr(digest, 1, 4), 'hex'))::bit(32)::bigint AS place
    FROM idempotency_keys WHERE digest BETWEEN $first AND $last
)

-- name: stray_keys
SELECT place, seq, format('a key is kept for record %s, which did not use it', seq) AS detail
FROM chosen
WHERE (seq > $pruned OR seq < 1)
  AND NOT EXISTS (
    SELECT FROM entries
    WHERE seq = chosen.seq AND (digest = key_digest(key) OR digest = key_digest(redrives)) OFFSET 0)
  AND NOT EXISTS (SELECT FROM changes WHERE seq = chosen.seq AND digest = key_digest(key) OFFSET 0)

-- name: own_keys
SELECT digest, seq FROM chosen

-- name: same_keys
SELECT digest, seq FROM idempotency_keys WHERE digest = ANY ($digests)

-- name: received
-- What came from other shards. `previous` is the source's record that came before it.
-- An account's terms may spell out that it is open, or leave that default out.
SELECT seq, origin, content, arrived, (
    SELECT source_seq FROM arrivals WHERE source = came.source AND seq < came.seq
    ORDER BY seq DESC LIMIT 1
) AS previous
FROM (
    SELECT seq, origin, concat_ws(' ', type, effective_at, (
        SELECT string_agg(leg, ' ' ORDER BY leg COLLATE "C")
        FROM (
            SELECT 'post', account_id, amount FROM postings WHERE seq = entries.seq
            UNION ALL
            SELECT CASE WHEN released THEN 'release' ELSE 'reserve' END, account_id, amount
            FROM reservations WHERE seq = entries.seq
        ) AS line (effect) JOIN accounts ON id = account_id,
            concat_ws(' ', effect, name, amount) AS leg
        WHERE shard <> -1
    )) AS content
    FROM entries WHERE seq BETWEEN $low AND $high AND origin IS NOT NULL
    UNION ALL
    SELECT seq, origin, md5(('{"status": "open"}' || subject::jsonb)::text) FROM changes
    WHERE seq BETWEEN $low AND $high AND origin IS NOT NULL
) AS part LEFT JOIN LATERAL (
    SELECT source, seq, id_of(source, source_seq, decided_at) AS arrived FROM arrivals
    WHERE source = ANY (ARRAY(SELECT source FROM last_arrivals)) AND seq = part.seq
    OFFSET 0
) AS came USING (seq)
ORDER BY seq

-- name: sent
-- The same, as these records of this shard call for it.
SELECT id_of($shard, seq, created_at) AS origin, content, greatest(
    (SELECT max(seq) FROM outbox WHERE shard = $peer AND seq < record.seq),
    (SELECT max(seq) FROM outbox WHERE shard = -1 AND seq < record.seq)
) AS previous
FROM (
    SELECT seq, created_at, concat_ws(' ', type, effective_at, (
        SELECT string_agg(text, ' ' ORDER BY text COLLATE "C")
        FROM unnest('{post, reserve, release}'::text[]) AS effect,
            json_array_elements(span -> effect) AS leg,
            concat_ws(' ', effect, leg ->> 0, leg ->> 1) AS text
        WHERE span -> 'places' ->> (leg ->> 0) = $peer::integer::text
    )) AS content
    FROM entries WHERE seq = ANY ($seqs)
    UNION ALL
    SELECT seq, created_at, md5(('{"status": "open"}' || subject::jsonb)::text) FROM changes
    WHERE seq = ANY ($seqs)
) AS record

-- name: last_received
SELECT coalesce(max(source_seq), 0) FROM last_arrivals WHERE source = $peer

-- name: overdue
SELECT 0 AS place, 'warning' AS level, seq, format(
    'record %s has been on its way to shard %s since %s', seq, $name::text, created_at) AS detail
FROM (
    (SELECT * FROM outbox WHERE shard = $peer AND seq > $after ORDER BY seq LIMIT 1)
    UNION ALL
    (SELECT * FROM outbox WHERE shard = -1 AND seq > $after ORDER BY seq LIMIT 1)
) AS waiting
WHERE created_at < now() - $patience::interval ORDER BY seq LIMIT 1
