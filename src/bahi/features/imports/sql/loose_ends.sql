-- name: unfinished
SELECT CASE
        WHEN applied_at IS NULL THEN 'imports that are not finished'
        ELSE 'imports with rows that were refused'
    END AS what, count(DISTINCT id), min(id)
FROM imports JOIN import_windows ON import_id = id
WHERE kind <> 'accounts' AND (applied_at IS NULL OR refused > 0)
GROUP BY what ORDER BY what
