-- name: head
SELECT shards, now(), current_setting('transaction_read_only') = 'off' AS is_writable FROM head

-- name: use_disk
-- On a full disk, a row can still be updated in its place, so a trial write would succeed. These
-- rows overflow into a temporary file, which needs new space and leaves nothing behind.
SET LOCAL work_mem = '64kB';
SET LOCAL temp_tablespaces = '';
SELECT count(*) FROM generate_series(1, 5000)
