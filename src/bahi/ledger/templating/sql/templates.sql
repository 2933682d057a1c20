-- name: holds
-- A hold that is being pruned is in both tables.
SELECT DISTINCT ON (holds.id) asked.template, asked.reference, holds.id, entry.principal,
    parameters, ARRAY(SELECT leg ->> 0 FROM json_array_elements(authorised) AS leg) AS accounts,
    status = 'pending' AND coalesce(holds.expires_at > now(), true) AS is_open
FROM unnest($templates::text[], $references::text[]) AS asked (template, reference),
    LATERAL (
        SELECT seq, template ->> 'name' AS template, principal,
            template ->> 'parameters' AS parameters
        FROM entries
        WHERE reference = asked.reference AND type = 'hold' AND origin IS NULL
        UNION
        SELECT seq, template, NULL, NULL FROM pruned_holds WHERE reference = asked.reference
    ) AS entry
JOIN holds USING (seq)
WHERE entry.template = asked.template
ORDER BY holds.id, entry.principal

-- name: fates
SELECT asked.key, claim.seq IS NOT NULL AND change.type IS NULL AS is_booked,
    CASE change.type WHEN 'proposal.rejected' THEN 'rejected' ELSE code END AS code,
    coalesce(change.principal, refusals.principal) AS principal
FROM unnest($keys::text[]) AS asked (key)
LEFT JOIN idempotency_keys AS claim ON digest = key_digest(asked.key)
LEFT JOIN changes AS change ON change.seq = claim.seq
LEFT JOIN refusals ON refusals.key = asked.key
WHERE claim.seq IS NOT NULL OR code IS NOT NULL

-- name: followers
SELECT seq FROM entries
WHERE target_id = ANY ($ids) AND type IN ('adjustment', 'reversal') AND origin IS NULL
UNION
SELECT seq FROM pruned_corrections WHERE target_id = ANY ($ids)
