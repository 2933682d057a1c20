-- name: open
INSERT INTO sent_files (id) VALUES ($id) ON CONFLICT DO NOTHING

-- name: file
SELECT * FROM sent_files WHERE id = $id

-- name: add
WITH file AS (
    UPDATE sent_files
    SET lines = lines + cardinality($accounts::text[]), checksum = checksum + $checksum, is_whole = $last
    WHERE id = $id AND lines = $after AND NOT is_whole RETURNING id
)
INSERT INTO sent_lines
SELECT file.id, line.* FROM file, unnest($accounts, $amounts::text[]::numeric[]) AS line

-- name: among
SELECT account, amount FROM sent_lines WHERE file = $id AND account = ANY ($accounts)

-- name: next
SELECT account, amount FROM sent_lines WHERE file = $id AND account > $after
ORDER BY account LIMIT $limit
