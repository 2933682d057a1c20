-- name: begin
-- The lock comes before the snapshot, so no partition that it should show can be pruned away.
BEGIN ISOLATION LEVEL REPEATABLE READ;
LOCK TABLE ONLY entries, ONLY postings, ONLY reservations IN ACCESS SHARE MODE;

-- name: settings
SET LOCAL work_mem = '64MB';
SET LOCAL max_parallel_workers_per_gather = 0;

-- name: read_only
SET TRANSACTION READ ONLY;

-- name: own_tables
-- What the checks remember can be found again, so its commits need not wait for a disk or a standby.
SET LOCAL synchronous_commit = off;
SET LOCAL idle_in_transaction_session_timeout = '10s';

-- name: bounds
SELECT seq AS head, (SELECT through FROM pruned) AS pruned,
    (SELECT coalesce(max(id), 0) FROM accounts) AS last_account,
    (SELECT coalesce(max(number), 0) FROM seals) AS last_seal
FROM head
