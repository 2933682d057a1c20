-- Counting accounts' lines again. A statement is one `opening`, one `lines`, `recount`, and an end.
-- The opening is as of the record $after, and the lines run from there through $through.

-- name: from_checkpoints
WITH opening AS NOT MATERIALIZED (SELECT * FROM checkpoints),

-- name: from_recounts
WITH opening AS NOT MATERIALIZED (SELECT * FROM recounts),

-- name: from_carried
WITH opening AS (
    SELECT * FROM json_to_record($carried) AS _ (
        account_id integer, version bigint, last_seq bigint, last_late_seq bigint,
        last_effective_at timestamptz, debits numeric, credits numeric,
        pending_debits numeric, pending_credits numeric)
),

-- name: every_line
-- `held` is 0 for a posting, 1 for what is reserved, and -1 for what is released.
every_line AS NOT MATERIALIZED (
    SELECT account_id, seq, leg, 0 AS held, amount, effective_at, version, balance_after
    FROM postings WHERE seq > $after AND seq <= $through
    UNION ALL
    SELECT account_id, seq, leg, CASE WHEN released THEN -1 ELSE 1 END, amount, NULL, version,
        balance_after
    FROM reservations WHERE seq > $after AND seq <= $through
),

-- name: lines_of_any
lines AS (TABLE every_line),

-- name: lines_of_chosen
-- With an empty line for each, so that an account which has no others is counted too.
lines AS (
    SELECT * FROM every_line WHERE account_id BETWEEN $low AND $high
    UNION ALL
    SELECT id, NULL, 0, 0, 0, NULL, NULL, NULL FROM accounts WHERE id BETWEEN $low AND $high
),

-- name: recount
running AS (
    SELECT *, dense_rank() OVER (PARTITION BY account_id ORDER BY seq) AS nth,
        sum(amount) FILTER (WHERE held = 0) OVER so_far AS net,
        max(effective_at) OVER so_far AS latest
    FROM lines
    WINDOW so_far AS (PARTITION BY account_id ORDER BY seq, held <> 0, leg ROWS UNBOUNDED PRECEDING)
), starts AS NOT MATERIALIZED (
    SELECT id AS account_id, shared, type IN ('asset', 'expense') AS is_debit_normal,
        coalesce(opening.version, 0) AS version,
        coalesce(opening.debits - opening.credits, 0) AS net,
        opening.last_effective_at AS latest
    FROM accounts LEFT JOIN opening ON account_id = id
), moved AS (
    SELECT account_id,
        max(nth) FILTER (WHERE seq IS NOT NULL) AS version,
        max(seq) FILTER (WHERE held = 0) AS last_seq,
        max(seq) FILTER (WHERE effective_at < greatest(line.latest, starts.latest)) AS last_late_seq,
        max(effective_at) AS last_effective_at,
        sum(amount) FILTER (WHERE held = 0 AND amount > 0) AS debits,
        -sum(amount) FILTER (WHERE held = 0 AND amount < 0) AS credits,
        sum(amount * held) FILTER (WHERE held <> 0 AND amount > 0) AS pending_debits,
        -sum(amount * held) FILTER (WHERE held <> 0 AND amount < 0) AS pending_credits,
        max(seq) FILTER (WHERE line.version <> starts.version + nth OR coalesce(
            CASE WHEN is_debit_normal THEN balance_after ELSE -balance_after END
                <> starts.net + coalesce(line.net, 0),
            NOT shared
        )) AS last_wrong_line
    FROM running AS line JOIN starts USING (account_id)
    GROUP BY account_id
), recount AS MATERIALIZED (
    SELECT account_id,
        coalesce(opening.version, 0) + coalesce(moved.version, 0) AS version,
        greatest(opening.last_seq, moved.last_seq, 0) AS last_seq,
        greatest(opening.last_late_seq, moved.last_late_seq, 0) AS last_late_seq,
        greatest(opening.last_effective_at, moved.last_effective_at) AS last_effective_at,
        coalesce(opening.debits, 0) + coalesce(moved.debits, 0) AS debits,
        coalesce(opening.credits, 0) + coalesce(moved.credits, 0) AS credits,
        coalesce(opening.pending_debits, 0) + coalesce(moved.pending_debits, 0) AS pending_debits,
        coalesce(opening.pending_credits, 0) + coalesce(moved.pending_credits, 0) AS pending_credits,
        last_wrong_line
    FROM moved LEFT JOIN opening USING (account_id)
)

-- name: carry
SELECT to_json(recount)::text AS carried, last_wrong_line FROM recount

-- name: remember
, remembered AS (
    INSERT INTO recounts
    SELECT account_id, version, last_seq, last_late_seq, last_effective_at, debits, credits,
        pending_debits, pending_credits
    FROM recount
    ON CONFLICT (account_id) DO UPDATE
    SET version = excluded.version, last_seq = excluded.last_seq,
        last_late_seq = excluded.last_late_seq, last_effective_at = excluded.last_effective_at,
        debits = excluded.debits, credits = excluded.credits,
        pending_debits = excluded.pending_debits, pending_credits = excluded.pending_credits
)

-- name: compared
-- Pending amounts also have what is set aside for sagas: their legs, beyond those that they release.
, needs AS (
    SELECT leg ->> 0 AS name, (leg ->> 1)::numeric > 0 AS is_debit,
        greatest(sum(abs((leg ->> 1)::numeric) * CASE effect WHEN 'release' THEN -1 ELSE 1 END), 0)
            AS amount
    FROM reserves, unnest('{post, reserve, release}'::text[]) AS effect,
        json_array_elements(reserve -> 'demand' -> effect) AS leg
    GROUP BY saga, 1, 2
), set_aside AS MATERIALIZED (
    SELECT jsonb_object_agg(name, amount) FILTER (WHERE is_debit) AS debited,
        jsonb_object_agg(name, amount) FILTER (WHERE NOT is_debit) AS credited
    FROM (SELECT name, is_debit, sum(amount) AS amount FROM needs GROUP BY 1, 2) AS _
), compared AS (
    SELECT id, name, last_wrong_line, truth.*, to_jsonb(kept) AS kept, to_jsonb(truth) AS truth,
        kept IS DISTINCT FROM truth AS differs, kept.version > truth.version AS is_ahead
    FROM recount JOIN accounts ON id = account_id, set_aside, LATERAL (
        SELECT accounts.version, accounts.last_seq, accounts.last_late_seq,
            accounts.last_effective_at, accounts.debits::numeric, accounts.credits::numeric,
            accounts.pending_debits::numeric, accounts.pending_credits::numeric
    ) AS kept, LATERAL (
        SELECT recount.version, recount.last_seq, recount.last_late_seq,
            recount.last_effective_at, recount.debits, recount.credits,
            recount.pending_debits + coalesce((debited ->> name)::numeric, 0) AS pending_debits,
            recount.pending_credits + coalesce((credited ->> name)::numeric, 0) AS pending_credits
    ) AS truth
)

-- name: differences
SELECT id, name, last_wrong_line, CASE WHEN differs THEN (
    SELECT string_agg(format('%s %s, not %s', key, kept -> key, value), '; ' ORDER BY key)
    FROM jsonb_each(truth) WHERE kept -> key <> value
) END AS differences
FROM compared WHERE differs OR last_wrong_line IS NOT NULL OR $every::boolean

-- name: suspects
-- An account that later records have touched is compared when they are counted.
SELECT id FROM compared
WHERE last_wrong_line IS NOT NULL OR differs AND (NOT is_ahead OR $through = $head::bigint)

-- name: restore
UPDATE accounts
SET version = compared.version, last_seq = compared.last_seq,
    last_late_seq = compared.last_late_seq, last_effective_at = compared.last_effective_at,
    debits = compared.debits, credits = compared.credits,
    pending_debits = compared.pending_debits, pending_credits = compared.pending_credits
FROM compared WHERE accounts.id = compared.id AND differs
