-- Entries that have owners. Each of these follows `legs`, in a recursive WITH.

-- name: managed
-- The reversals and refunds from $low to $high that somebody took on a managed entry. One is a fault
-- until it and the corrections that follow from it come to nothing.
intrusions AS (
    SELECT step.seq, id_of($shard, step.seq, step.created_at) AS id, step.type, step.principal,
        step.target_id, split_part(target.key, ':', 2) AS owner
    FROM entries AS step, LATERAL (
        SELECT principal, key, kind FROM entries WHERE seq = seq_in(step.target_id) OFFSET 0
    ) AS target
    WHERE step.seq BETWEEN $low AND $high AND step.type IN ('reversal', 'refund')
      AND step.origin IS NULL AND step.principal <> 'bahi'
      AND target.principal = 'bahi' AND starts_with(target.key, 'bahi:')
      AND target.key !~ '^bahi:(sch_|settlement:|variance:)'
      AND coalesce(target.kind, '') NOT IN ('transfer', 'fee.charged')
), family AS (
    SELECT seq AS intrusion, seq, id FROM intrusions
    UNION ALL
    SELECT intrusion, next.seq, next.id
    FROM family, LATERAL (
        SELECT seq, id_of($shard, seq, created_at) AS id FROM entries
        WHERE target_id = family.id COLLATE "C" AND origin IS NULL OFFSET 0
    ) AS next
)
SELECT seq AS place, seq, format(
    '%s made the %s %s of %s, which %s manages and does not know of: reverse the %s',
    principal, type, id, target_id, owner, type
) AS detail
FROM intrusions
WHERE EXISTS (
    SELECT FROM legs
    WHERE legs.seq = ANY (ARRAY(SELECT seq FROM family WHERE intrusion = intrusions.seq))
      AND effect = 'post'
    GROUP BY account HAVING sum(amount) <> 0
)

-- name: posted
-- For each claim, what its entries and all that followed from them have posted to its account:
-- with others' adjustments, and without.
claims AS (
    SELECT * FROM json_to_recordset($claims::text::json)
        AS claim (number integer, owner text, account text, entry_ids text[], reference text)
), family AS (
    SELECT number, owner, account, seq, id_of($shard, seq, created_at) AS id, false AS is_adjustment
    FROM claims, LATERAL (
        SELECT seq, created_at FROM unnest(entry_ids) AS named (id), LATERAL (
            SELECT seq, created_at FROM entries WHERE seq = seq_in(named.id) OFFSET 0
        ) AS entry
        WHERE id_of($shard, seq, created_at) = named.id
        UNION ALL
        SELECT seq, created_at FROM entries
        WHERE reference = claims.reference COLLATE "C" AND origin IS NULL
          AND starts_with(key, 'bahi:' || owner || ':')
        OFFSET 0
    ) AS own
    UNION
    SELECT number, owner, account, next.seq, next.id, is_adjustment OR next.is_by_another
    FROM family, LATERAL (
        SELECT seq, id_of($shard, seq, created_at) AS id,
            type = 'adjustment' AND NOT starts_with(coalesce(key, ''), 'bahi:' || owner || ':')
                AS is_by_another
        FROM entries WHERE target_id = family.id COLLATE "C" AND origin IS NULL OFFSET 0
    ) AS next
)
SELECT number, coalesce(sum(amount) FILTER (WHERE NOT is_adjustment), 0) AS posted,
    sum(amount) AS adjusted
FROM family, LATERAL (
    SELECT amount FROM legs
    WHERE legs.seq = family.seq AND effect = 'post' AND legs.account = family.account COLLATE "C"
    OFFSET 0
) AS leg
GROUP BY number

-- name: pruned_until
SELECT recorded_at(through) FROM pruned

-- name: balances
SELECT name, debits - credits AS balance FROM accounts WHERE name = ANY ($names)
