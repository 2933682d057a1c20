-- Checks of the records from $low to $high. The newest rows have no statistics, so two sets are
-- never joined but by a grouping or a full join, for which there is no slow plan.

-- name: journal
WITH journal AS (
    SELECT seq, created_at FROM entries WHERE seq BETWEEN $low::bigint - 1 AND $high
    UNION ALL
    SELECT seq, created_at FROM changes WHERE seq BETWEEN $low::bigint - 1 AND $high
    UNION ALL
    SELECT $high::bigint + 1, NULL
), steps AS (
    SELECT seq, lag(seq, 1, $low::bigint - 1) OVER run AS previous,
        created_at < lag(created_at) OVER run AS is_early
    FROM journal WINDOW run AS (ORDER BY seq)
)
SELECT least(seq, previous + 1) AS place, least(seq, previous + 1) AS seq, CASE
    WHEN seq = previous THEN format('there are two records %s', seq)
    WHEN seq = previous + 2 THEN format('record %s is missing', seq - 1)
    WHEN seq > previous + 2 THEN format('records %s to %s are missing', previous + 1, seq - 1)
    ELSE format('record %s is dated before the record that it follows', seq)
END AS detail
FROM steps WHERE seq >= $low AND (seq <> previous + 1 OR is_early)

-- name: sums
WITH lines AS (
    SELECT seq, true AS posted, account_id, amount, effective_at
    FROM postings WHERE seq BETWEEN $low AND $high
    UNION ALL
    SELECT seq, false, account_id, CASE WHEN released THEN -amount ELSE amount END, NULL
    FROM reservations WHERE seq BETWEEN $low AND $high
), sums AS (
    SELECT seq, posted, currency, sum(amount) AS total, bool_or(amount = 0) AS has_zero,
        min(effective_at) AS earliest, max(effective_at) AS latest
    FROM lines LEFT JOIN accounts ON id = account_id
    GROUP BY seq, posted, currency
), judged AS (
    SELECT seq, CASE
        WHEN type IS NULL THEN 'has lines, and is not an entry'
        WHEN posted IS NULL THEN CASE
            WHEN type <= 'capture' AND origin IS NULL THEN 'has no postings'
            WHEN type IN ('hold', 'void', 'expiry') THEN 'has no reservations'
        END
        WHEN currency IS NULL THEN 'has a line on an account that does not exist'
        WHEN total <> 0 THEN format('has %s %s that sum to %s, not to 0',
            currency, CASE WHEN posted THEN 'postings' ELSE 'reservations' END, total)
        WHEN has_zero THEN 'has a line of 0'
        WHEN posted AND type > 'capture' OR NOT posted AND type < 'capture'
            THEN format('has lines that no %s can have', type)
        WHEN earliest <> effective_at OR latest <> effective_at
            THEN 'has a posting with another effective time than its own'
    END AS problem
    FROM sums FULL JOIN (
        SELECT seq, type, origin, effective_at FROM entries WHERE seq BETWEEN $low AND $high
    ) AS entry USING (seq)
)
SELECT seq AS place, seq, format('record %s %s', seq, string_agg(problem, ', and ')) AS detail
FROM judged WHERE problem IS NOT NULL GROUP BY seq
UNION ALL
SELECT seq, seq, format('record %s is about an account that does not exist', seq)
FROM changes
WHERE seq BETWEEN $low AND $high AND account_id IS NOT NULL
  AND NOT EXISTS (SELECT FROM accounts WHERE id = account_id OFFSET 0)

-- name: keys
-- A retention frees callers' keys, and a later record may then have one.
SELECT seq AS place, seq, format('the key of record %s is not kept for it', seq) AS detail
FROM (
    SELECT seq, key FROM entries WHERE seq BETWEEN $low AND $high AND key IS NOT NULL
    UNION ALL
    SELECT seq, redrives FROM entries WHERE seq BETWEEN $low AND $high AND redrives IS NOT NULL
    UNION ALL
    SELECT seq, key FROM changes WHERE seq BETWEEN $low AND $high AND key IS NOT NULL
) AS used
WHERE seq IS DISTINCT FROM (SELECT seq FROM idempotency_keys WHERE digest = key_digest(key))
  AND (starts_with(key, 'bahi:')
    OR seq > (SELECT coalesce(max(seq), 0) FROM followers WHERE name = 'key retention'))

-- name: links
WITH entry AS (
    SELECT seq, created_at, type, ending, forced, origin, target_id
    FROM entries WHERE seq BETWEEN $low AND $high
)
SELECT seq AS place, seq,
    format('record %s is the %s of %s, and no link says so', seq, once.relation, target_id) AS detail
FROM entry, LATERAL (VALUES
    ('reversal', type = 'reversal'),
    ('ending', ending IS NOT NULL),
    ('forced capture', type = 'capture' AND forced)
) AS once (relation, applies)
WHERE target_id IS NOT NULL AND applies AND origin IS NULL AND NOT EXISTS (
    SELECT FROM links
    WHERE (target_id, relation, seq, created_at)
        = (entry.target_id, once.relation, entry.seq, entry.created_at)
    OFFSET 0)
UNION ALL
-- Ids are in the order of their times, so the links to these entries are together.
SELECT seq_in(target_id), seq_in(target_id),
    format('a link makes record %s the %s of %s, which it is not', seq, relation, target_id)
FROM links
WHERE target_id >= (SELECT id_prefix(min(created_at)) FROM entry)
  AND target_id < (SELECT id_prefix(max(created_at)) || 'g' FROM entry)
  AND seq_in(target_id) BETWEEN $low AND $high
  AND NOT EXISTS (
    SELECT FROM entries
    WHERE seq = links.seq AND target_id = links.target_id AND CASE relation
        WHEN 'reversal' THEN type = 'reversal'
        WHEN 'ending' THEN ending IS NOT NULL
        WHEN 'forced capture' THEN type = 'capture' AND forced
    END
    OFFSET 0)

-- name: outbox
SELECT seq AS place, seq,
    format('the outbox and record %s disagree on whether other shards must get it', seq) AS detail
FROM (
    SELECT DISTINCT shard::integer, seq FROM entries, json_each_text(span -> 'places') AS _ (name, shard)
    WHERE seq BETWEEN $low AND $high AND span IS NOT NULL
    UNION ALL
    SELECT -1, seq FROM changes
    WHERE seq BETWEEN $low AND $high AND type NOT LIKE '%.confirmed' AND origin IS NULL
      AND CASE WHEN type LIKE 'account.%' THEN subject ->> 'shared' = 'true'
        ELSE split_part(type, '.', 1) IN ('currency', 'metadata_key', 'chart', 'period', 'policy') END
    UNION ALL
    SELECT shard, seq FROM outbox
    WHERE shard = ANY (ARRAY(SELECT generate_series(-1, (SELECT max(shard) FROM outbox))))
      AND seq BETWEEN $low AND $high
) AS both_sides (shard, seq)
GROUP BY shard, seq HAVING count(*) <> 2
