-- What later entries have made of an entry: a hold's state, and a refund total. Each is worked out
-- for the entries from $low to $high, and for those that they act on.

-- name: legs
-- An entry's legs as its caller wrote them. Only its span has those that are on other shards.
legs AS NOT MATERIALIZED (
    SELECT entries.seq, leg.* FROM entries, LATERAL (
        SELECT effect, place, leg ->> 0 AS account, (leg ->> 1)::numeric AS amount,
            leg ->> 2 AS currency
        FROM unnest('{post, reserve, release}'::text[]) AS effect,
            json_array_elements(span -> effect) WITH ORDINALITY AS _ (leg, place)
        WHERE span IS NOT NULL
        UNION ALL
        SELECT effect, leg, (SELECT name FROM accounts WHERE id = account_id), amount,
            (SELECT currency FROM accounts WHERE id = account_id)
        FROM (
            SELECT 'post', leg, account_id, amount FROM postings WHERE seq = entries.seq
            UNION ALL
            SELECT CASE WHEN released THEN 'release' ELSE 'reserve' END, leg, account_id, amount
            FROM reservations WHERE seq = entries.seq
        ) AS line (effect)
        WHERE span IS NULL
    ) AS leg
),

-- name: true_holds
-- A shard that has only a part of a hold keeps its status, and no more.
chosen AS (
    SELECT CASE WHEN type = 'hold' THEN seq ELSE seq_in(target_id) END AS seq
    FROM entries
    WHERE seq BETWEEN $low AND $high AND (type = 'hold' OR type >= 'capture' AND origin IS NULL)
    UNION
    SELECT seq FROM holds WHERE seq BETWEEN $low AND $high
), true_holds AS (
    SELECT chosen.seq, hold.*
    FROM chosen LEFT JOIN LATERAL (
        SELECT id, coalesce(ending, 'pending') AS status,
            CASE WHEN is_whole THEN deadlines[1] END AS expires_at,
            coalesce(authorised, '[]') AS authorised, coalesce(captured, '[]') AS captured,
            CASE WHEN is_whole THEN ended_by END AS ended_by,
            is_whole AND is_forced AS forced,
            ARRAY(
                SELECT DISTINCT account_id FROM reservations
                WHERE seq = chosen.seq AND ending IS NULL
                  AND (SELECT shard FROM accounts WHERE id = account_id) <> -1
            ) AS listed_for
        FROM (
            SELECT coalesce(origin, id_of($shard, seq, created_at)) AS id, origin IS NULL AS is_whole
            FROM entries WHERE seq = chosen.seq AND type = 'hold'
        ) AS first, LATERAL (
            SELECT array_agg(seq) FILTER (WHERE type <= 'amendment') AS seqs,
                array_agg(seq) FILTER (WHERE type = 'capture') AS captures,
                max(ending) AS ending, bool_or(type = 'capture' AND forced) AS is_forced,
                max(id_of($shard, seq, created_at)) FILTER (WHERE ending IS NOT NULL) AS ended_by,
                array_agg(expires_at ORDER BY seq DESC)
                    FILTER (WHERE type IN ('hold', 'amendment')) AS deadlines
            FROM (
                SELECT * FROM entries WHERE seq = chosen.seq
                UNION ALL
                SELECT * FROM entries WHERE target_id = first.id AND type >= 'capture' AND type <> 'hold'
            ) AS step
        ) AS steps, LATERAL (
            SELECT
                jsonb_agg(jsonb_build_array(account, authorised, currency) ORDER BY place)
                    FILTER (WHERE authorised <> 0) AS authorised,
                jsonb_agg(jsonb_build_array(account, captured, currency) ORDER BY place)
                    FILTER (WHERE captured <> 0) AS captured
            FROM (
                SELECT account, currency, min(ARRAY[seq, place]) AS place,
                    sum(CASE WHEN effect = 'reserve' THEN amount ELSE -amount END)
                        FILTER (WHERE seq <> ALL (coalesce(captures, '{}'))) AS authorised,
                    sum(amount) FILTER (WHERE effect = 'post') AS captured
                FROM legs WHERE seq = ANY (seqs) AND is_whole
                GROUP BY account, currency, amount > 0
            ) AS side
        ) AS amounts
        OFFSET 0
    ) AS hold ON true
    WHERE chosen.seq > $pruned
)

-- name: holds
SELECT seq AS place, seq, CASE
    WHEN truth.id IS NULL THEN format('record %s is kept as a hold, and is not one', seq)
    WHEN kept.id IS NULL THEN format('the state of the hold %s is missing', truth.id)
    ELSE format('the hold %s differs from its entries in its %s', truth.id, wrong)
END AS detail
FROM true_holds AS truth LEFT JOIN holds AS kept USING (seq), concat_ws(', ',
    CASE WHEN kept.id <> truth.id THEN 'id' END,
    CASE WHEN (kept.status, kept.ended_by, kept.forced)
        IS DISTINCT FROM (truth.status, truth.ended_by, truth.forced) THEN 'status' END,
    CASE WHEN kept.expires_at IS DISTINCT FROM truth.expires_at THEN 'deadline' END,
    CASE WHEN NOT (kept.authorised::jsonb @> truth.authorised
        AND kept.authorised::jsonb <@ truth.authorised
        AND length(kept.authorised::jsonb::text) = length(truth.authorised::text))
        THEN 'authorised amounts' END,
    CASE WHEN NOT (kept.captured::jsonb @> truth.captured AND kept.captured::jsonb <@ truth.captured
        AND length(kept.captured::jsonb::text) = length(truth.captured::text))
        THEN 'captured amounts' END,
    CASE WHEN cardinality(listed_for) <> (
        SELECT count(*) FROM open_holds WHERE account_id = ANY (listed_for) AND seq = truth.seq
    ) THEN 'listing as open' END
) AS wrong
WHERE CASE WHEN truth.id IS NULL THEN kept.id IS NOT NULL ELSE wrong <> '' END

-- name: restore_holds
, dropped AS (
    DELETE FROM holds WHERE seq IN (SELECT seq FROM true_holds WHERE id IS NULL)
), listed AS (
    INSERT INTO open_holds SELECT unnest(listed_for), seq FROM true_holds ON CONFLICT DO NOTHING
)
INSERT INTO holds
SELECT seq, id, status, expires_at, authorised, captured, ended_by, forced
FROM true_holds WHERE id IS NOT NULL
ON CONFLICT (seq) DO UPDATE
SET id = excluded.id, status = excluded.status, expires_at = excluded.expires_at,
    authorised = excluded.authorised, captured = excluded.captured, ended_by = excluded.ended_by,
    forced = excluded.forced

-- name: true_refunds
-- A total that is missing can be found only from its refunds, so that is its place.
chosen AS (
    SELECT seq, min(place) AS place FROM (
        SELECT seq_in(target_id), seq FROM entries
        WHERE seq BETWEEN $low AND $high AND type = 'refund' AND origin IS NULL
        UNION ALL
        SELECT seq, seq FROM refund_totals WHERE seq BETWEEN $low AND $high
    ) AS _ (seq, place)
    WHERE seq > $pruned GROUP BY seq
), true_refunds AS MATERIALIZED (
    SELECT seq, place, refunded
    FROM chosen, LATERAL (
        SELECT array_agg(refund.seq) AS seqs
        FROM entries AS sale, LATERAL (
            SELECT seq, id_of($shard, seq, created_at) AS id FROM entries
            WHERE target_id = id_of($shard, sale.seq, sale.created_at) AND type = 'refund' OFFSET 0
        ) AS refund
        WHERE sale.seq = chosen.seq AND NOT EXISTS (
            SELECT FROM entries WHERE target_id = refund.id AND type = 'reversal' OFFSET 0)
    ) AS unreversed, LATERAL (
        SELECT coalesce(jsonb_agg(jsonb_build_array(account, amount, currency) ORDER BY first), '[]')
        FROM (
            SELECT account, currency, -sum(amount) AS amount, min(ARRAY[seq, place]) AS first
            FROM legs WHERE seq = ANY (seqs) GROUP BY account, currency, legs.amount > 0
        ) AS side
    ) AS total (refunded)
)

-- name: refunds
SELECT CASE WHEN kept.seq IS NULL THEN place ELSE seq END AS place, seq,
    format('record %s is kept as refunded by %s, and its refunds come to %s',
        seq, total, truth.refunded) AS detail
FROM true_refunds AS truth LEFT JOIN refund_totals AS kept USING (seq),
    coalesce(kept.refunded::jsonb, '[]') AS total
WHERE NOT (total @> truth.refunded AND total <@ truth.refunded
    AND length(total::text) = length(truth.refunded::text))

-- name: restore_refunds
INSERT INTO refund_totals SELECT seq, refunded FROM true_refunds
ON CONFLICT (seq) DO UPDATE SET refunded = excluded.refunded
