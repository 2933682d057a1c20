-- Checks of the accounts whose ids are from $low to $high.

-- name: slice
-- The last account of a step that begins at $low. A busy account is a step by itself.
SELECT coalesce(max(id) FILTER (WHERE lines <= $lines), min(id), $low) FROM (
    SELECT id, sum(greatest(version, 0) + 5) OVER (ORDER BY id) AS lines
    FROM accounts WHERE id >= $low ORDER BY id LIMIT $lines::bigint / 5
) AS next

-- name: lines
SELECT coalesce(sum(accounts.version - coalesce(checkpoints.version, 0)), 0)
FROM accounts LEFT JOIN checkpoints ON account_id = id WHERE id = $id

-- name: rebuilt
-- The last record through which each of these accounts was rebuilt.
SELECT subject ->> 'account' AS name, max(((subject ->> 'data')::json ->> 'through')::bigint)
FROM changes
WHERE account_id IS NULL AND type = 'notice.given' AND subject ->> 'event' = 'account.rebuilt'
  AND subject ->> 'account' = ANY ($names)
GROUP BY 1

-- name: true_terms
-- A confirmation or a quarantine copies the row as it then was, so neither can vouch for it.
-- The accounts between shards have no record, and always the same terms.
WITH true_terms AS (
    SELECT id, kept.name, to_jsonb(kept) AS kept, '{
        "shared": false, "clearing": false, "fx": false, "overdraft_limit": null, "ceiling": null,
        "status": "open", "limits": [], "clears_within": null, "quarantined": false,
        "managed_by": null
    }' || CASE
        WHEN shard = -1 AND starts_with(kept.name, 'bahi:clearing:') THEN jsonb_build_object(
            'name', kept.name, 'type', 'asset', 'currency', split_part(kept.name, ':', 4),
            'owner', 'bahi', 'shared', true, 'clearing', true, 'status', 'frozen')
        ELSE (
            SELECT subject::jsonb FROM changes
            WHERE account_id = id AND type <> 'account.confirmed'
              AND NOT starts_with(coalesce(key, ''), 'bahi:quarantine:')
            ORDER BY seq DESC LIMIT 1
        ) || (
            SELECT jsonb_build_object('quarantined', coalesce(subject -> 'quarantined', 'false'))
            FROM changes WHERE account_id = id AND type <> 'account.confirmed'
            ORDER BY seq DESC LIMIT 1
        )
    END AS truth
    FROM accounts, LATERAL (
        SELECT name, type, currency, owner, shared, clearing, fx, overdraft_limit, ceiling, status,
            coalesce(limits, '[]') AS limits, clears_within, quarantined, managed_by
    ) AS kept
    WHERE id BETWEEN $low AND $high
    OFFSET 0
)

-- name: terms
SELECT id AS place, name AS account, CASE
    WHEN truth IS NULL THEN format('no record opened %s', name)
    ELSE format('%s has terms that the journal did not give it: %s', name, (
        SELECT string_agg(format('%s %s, not %s', key, value, truth -> key), '; ' ORDER BY key)
        FROM jsonb_each(kept) WHERE value <> truth -> key))
END AS detail
FROM true_terms WHERE kept IS DISTINCT FROM truth

-- name: restore_terms
UPDATE accounts
SET shared = given.shared, clearing = given.clearing, fx = given.fx,
    overdraft_limit = given.overdraft_limit, ceiling = given.ceiling, status = given.status,
    limits = nullif(given.limits, '[]'), clears_within = given.clears_within,
    quarantined = given.quarantined, managed_by = given.managed_by
FROM true_terms, jsonb_to_record(truth) AS given (
    shared boolean, clearing boolean, fx boolean, overdraft_limit numeric, ceiling numeric,
    status text, limits jsonb, clears_within integer, quarantined boolean, managed_by text)
WHERE accounts.id = true_terms.id AND truth IS NOT NULL

-- name: stray_listings
WITH stray AS (
    SELECT account_id, seq FROM open_holds AS listed
    WHERE account_id BETWEEN $low AND $high AND (
        NOT EXISTS (SELECT FROM holds WHERE seq = listed.seq AND status = 'pending' OFFSET 0)
        OR seq > $pruned AND NOT EXISTS (
            SELECT FROM reservations WHERE account_id = listed.account_id AND seq = listed.seq OFFSET 0))
)

-- name: listings
SELECT id AS place, name AS account, min(seq) AS seq,
    format('%s lists record %s among its open holds, and it is not one', name, min(seq)) AS detail
FROM stray JOIN accounts ON id = account_id GROUP BY id, name

-- name: restore_listings
DELETE FROM open_holds WHERE (account_id, seq) IN (TABLE stray)

-- name: clock
SELECT greatest(now(), created_at) FROM head

-- name: true_tallies
-- What each limit has counted, since its day or month began or since it was set. What a hold or a
-- saga gives back depends on more than the journal has, so a limit that counts one is left out.
WITH limited AS (
    SELECT id, name, tallies::jsonb AS tallies, rule ->> 'kind' AS kind, scope,
        CASE rule ->> 'direction' WHEN 'debit' THEN 1 ELSE -1 END AS side,
        CASE rule ->> 'per' WHEN 'day' THEN $day_end::timestamptz ELSE $month_end END AS until,
        greatest(CASE rule ->> 'per' WHEN 'day' THEN before_day ELSE before_month END, (
            SELECT min(seq) FROM changes WHERE account_id = id AND seq > (
                SELECT coalesce(max(seq), 0) FROM changes
                WHERE account_id = id AND type <> 'account.confirmed'
                  AND NOT starts_with(coalesce(key, ''), 'bahi:quarantine:') AND NOT EXISTS (
                    SELECT FROM json_array_elements(subject -> 'limits') AS old
                    WHERE concat(old ->> 'direction', '/', old ->> 'per', '/', old ->> 'kind') = scope))
        )) AS after
    FROM accounts, json_array_elements(CASE json_typeof(limits) WHEN 'array' THEN limits END) AS rule,
        concat(rule ->> 'direction', '/', rule ->> 'per', '/', rule ->> 'kind') AS scope,
        LATERAL (
            SELECT (SELECT seq_before($day)) AS before_day, (SELECT seq_before($month)) AS before_month
        ) AS starts
    WHERE id BETWEEN $low AND $high AND limits IS NOT NULL AND rule ->> 'per' IN ('day', 'month')
    OFFSET 0
), true_tallies AS (
    SELECT id, name, scope, truth.*, until,
        CASE WHEN (tallies -> scope ->> 'until')::timestamptz >= until THEN tallies -> scope END AS kept
    FROM limited, LATERAL (
        SELECT coalesce(sum(moved), 0) AS amount, count(*) AS count, min(created_at) AS since
        FROM (
            SELECT seq, side * sum(amount) AS moved FROM postings
            WHERE account_id = id AND seq > after GROUP BY seq
        ) AS net JOIN entries USING (seq)
        WHERE moved > 0 AND (limited.kind IS NULL OR entries.kind = limited.kind)
    ) AS truth
    -- Nor does the journal say on which day a record was made while the head was in the future.
    WHERE after >= $pruned AND after >= (SELECT ahead_through FROM head)
      AND NOT EXISTS (SELECT FROM reservations WHERE account_id = id AND seq > after)
      AND NOT EXISTS (SELECT FROM reserves WHERE strpos(reserve::text, to_json(name)::text) > 0)
), wrong_tallies AS (
    SELECT * FROM true_tallies
    WHERE (coalesce(kept -> 'amount', '0'), coalesce(kept -> 'count', '0'))
        <> (to_jsonb(amount), to_jsonb(count))
)

-- name: tallies
SELECT id AS place, name AS account, format('%s has counted against its limits %s', name, string_agg(
    format('%s in %s entries for %s, not %s in %s', coalesce(kept ->> 'amount', '0'),
        coalesce(kept ->> 'count', '0'), rtrim(scope, '/'), amount, count), '; ')) AS detail
FROM wrong_tallies GROUP BY id, name

-- name: restore_tallies
UPDATE accounts SET tallies = coalesce(tallies::jsonb, '{}') || mended
FROM (
    SELECT id, jsonb_object_agg(scope, jsonb_build_object(
        'since', coalesce(since, now()), 'until', until, 'amount', amount, 'count', count)) AS mended
    FROM wrong_tallies GROUP BY id
) AS truth
WHERE accounts.id = truth.id

-- name: anchors
-- A page of anchors, each against the level below. It always gives its last, to go on from.
WITH page AS (
    SELECT *, lead(false, 1, true) OVER (ORDER BY account_id, level, until_at, until_seq) AS is_last
    FROM (
        SELECT * FROM anchors
        WHERE (account_id, level, until_at, until_seq) > ($account_id, $level, $until_at, $until_seq)
          AND account_id <= $high
        ORDER BY account_id, level, until_at, until_seq LIMIT $limit
    ) AS next
), judged AS MATERIALIZED (
    SELECT account_id, level, until_at, until_seq, is_last, min_seq > $pruned AND (
        ARRAY[min_seq, max_seq, postings, debits, credits] <> (
            SELECT ARRAY[min(min_seq), max(max_seq), sum(postings), sum(debits), sum(credits)]
            FROM (
                SELECT seq, seq, 1, greatest(amount, 0), greatest(-amount, 0) FROM postings
                WHERE page.level = 0 AND account_id = page.account_id
                  AND (effective_at, seq) > (page.after_at, page.after_seq)
                  AND (effective_at, seq) <= (page.until_at, page.until_seq)
                  AND effective_at BETWEEN page.after_at AND page.until_at
                  AND seq + 0 <= (SELECT seq FROM followers WHERE name = 'anchors')
                  AND seq + 0 > $pruned
                UNION ALL
                SELECT min_seq, max_seq, postings, debits, credits FROM anchors
                WHERE page.level > 0 AND account_id = page.account_id AND level = page.level - 1
                  AND (until_at, until_seq) > (page.after_at, page.after_seq)
                  AND (until_at, until_seq) <= (page.until_at, page.until_seq)
            ) AS below (min_seq, max_seq, postings, debits, credits))
        OR coalesce((
            SELECT (until_at, until_seq) <> (page.after_at, page.after_seq) FROM anchors
            WHERE account_id = page.account_id AND level = page.level
              AND (until_at, until_seq) < (page.until_at, page.until_seq)
            ORDER BY until_at DESC, until_seq DESC LIMIT 1
        ), after_seq <> 0 AND $pruned = 0)
    ) AS is_wrong
    FROM page
)
SELECT account_id, level, until_at, until_seq, is_wrong,
    (SELECT name FROM accounts WHERE id = account_id)
FROM judged WHERE is_wrong OR is_last ORDER BY account_id, level, until_at, until_seq
