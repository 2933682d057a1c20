-- name: of
WITH own AS (
    SELECT $ids::text[] || ARRAY(
        SELECT id_of($shard, seq, created_at) FROM entries
        WHERE reference = ANY ($references) AND principal = 'bahi' AND origin IS NULL
    ) AS ids
)
SELECT seq FROM entries
WHERE target_id = ANY ((SELECT ids FROM own)::text[]) AND type = 'adjustment' AND origin IS NULL
UNION
SELECT seq FROM pruned_corrections WHERE target_id = ANY ((SELECT ids FROM own)::text[])
ORDER BY seq LIMIT $limit
