-- name: declare
WITH new AS (
    INSERT INTO imports (id, kind, name, created_by) VALUES ($id, $kind, $name, $principal)
    ON CONFLICT (id) DO NOTHING RETURNING id
)
INSERT INTO import_windows (import_id, number, checksum, items, totals)
SELECT id, number, checksum, items, totals::json
FROM new, unnest($checksums::text[], $items::integer[], $totals::text[])
    WITH ORDINALITY AS _ (checksum, items, totals, number)

-- name: imports
SELECT imports.*, progress.*, CASE
    WHEN applied_windows < windows THEN 'unfinished'
    WHEN refused > 0 THEN 'partly_refused'
    ELSE 'complete'
END AS status
FROM imports, LATERAL (
    SELECT count(*) AS windows, count(applied_at) AS applied_windows, sum(items) AS items,
        coalesce(sum(refused), 0) AS refused, max(applied_at) AS applied_at
    FROM import_windows WHERE import_id = imports.id
) AS progress
WHERE ($id::text IS NULL OR id = $id) AND ($below::bigint IS NULL OR number < $below)
ORDER BY number DESC LIMIT $limit

-- name: windows
SELECT kind, import_windows.* FROM import_windows JOIN imports ON id = import_id
WHERE import_id = $id AND import_windows.number > $after
ORDER BY import_windows.number LIMIT $limit

-- name: note_applied
WITH zeros AS (
    INSERT INTO zero_openings SELECT * FROM unnest($accounts::text[], $times::timestamptz[])
    ON CONFLICT (account) DO NOTHING
)
UPDATE import_windows SET refused = $refused, applied_at = now(), applied_by = $principal
WHERE import_id = $id AND number = $number

-- name: unfinished
SELECT CASE
        WHEN applied_at IS NULL THEN 'imports that are not finished'
        ELSE 'imports with rows that were refused'
    END AS what, count(DISTINCT id), min(id)
FROM imports JOIN import_windows ON import_id = id
WHERE kind <> 'accounts' AND (applied_at IS NULL OR refused > 0)
GROUP BY what ORDER BY what
