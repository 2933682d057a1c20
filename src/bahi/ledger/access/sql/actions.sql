-- name: bounds
SELECT CASE WHEN $start::timestamptz IS NULL THEN 0 ELSE seq_before($start) END AS above,
    least($below::bigint, seq_before(coalesce($end::timestamptz, 'infinity')) + 1) AS below

-- name: list
-- The real type of a notice or a settings record is in its subject.
SELECT seq FROM (
    SELECT seq, by_operator, principal, approver, type::text AS action,
        concat_ws(' ', key, kind, reference, reason, reason_code, redrive_reason, target_id) AS words
    FROM entries WHERE seq > $pruned
    UNION ALL
    SELECT seq, by_operator, principal, approver,
        CASE type
            WHEN 'notice.given' THEN subject ->> 'event'
            WHEN 'instruction.given' THEN subject ->> 'action'
            ELSE type
        END,
        concat_ws(' ', key, subject)
    FROM changes
) AS journal
WHERE by_operator AND seq > $above AND seq < $below
  AND action NOT LIKE '%.confirmed'
  AND ($principal::text IS NULL OR $principal IN (principal, approver))
  AND ($action::text IS NULL OR $action IN (action, split_part(action, '.', 1)))
  AND ($text::text IS NULL OR strpos(lower(words), lower($text)) > 0)
ORDER BY seq DESC LIMIT $limit
