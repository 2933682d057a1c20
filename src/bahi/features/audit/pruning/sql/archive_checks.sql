-- Times are in microseconds since 1970. The first three are for PostgreSQL, and the rest for DuckDB.

-- name: pruned
SELECT through, (extract(epoch FROM last_effective_at) * 1e6)::bigint AS latest,
    EXISTS (SELECT FROM checkpoints) AS has_checkpoints
FROM pruned

-- name: listed
SELECT first_seq, last_seq, (extract(epoch FROM first_effective_at) * 1e6)::bigint,
    (extract(epoch FROM last_effective_at) * 1e6)::bigint,
    entries_sha256, postings_sha256, reservations_sha256, after_loss
FROM pruned_files

-- name: checkpoints
SELECT account_id, name, concat_ws(' ', kept.debits, kept.credits, kept.pending_debits,
    kept.pending_credits, kept.last_seq, (extract(epoch FROM kept.first_effective_at) * 1e6)::bigint,
    (extract(epoch FROM kept.last_effective_at) * 1e6)::bigint)
FROM checkpoints AS kept LEFT JOIN accounts ON id = account_id

-- name: tables
CREATE TABLE IF NOT EXISTS parts (
    account_id integer, account text, debits hugeint DEFAULT 0, credits hugeint DEFAULT 0,
    pending_debits hugeint DEFAULT 0, pending_credits hugeint DEFAULT 0,
    last_seq bigint DEFAULT 0, earliest bigint, latest bigint
);
CREATE TABLE IF NOT EXISTS times (first_seq bigint, earliest bigint, latest bigint);
CREATE TABLE IF NOT EXISTS summed (through bigint, digest text);

-- name: summed
-- The last record that is summed, and the digest of its seal.
SELECT through, digest FROM summed ORDER BY through DESC LIMIT 1

-- name: clear
DROP TABLE parts;
DROP TABLE times;
DROP TABLE summed;

-- name: note_summed
INSERT INTO summed VALUES ($through, $digest)

-- name: add_entries
INSERT INTO times SELECT min(seq), min(epoch_us(effective_at)), max(epoch_us(effective_at))
FROM piece WHERE seq > $after AND seq <= $through

-- name: add_postings
INSERT INTO parts (account_id, account, debits, credits, last_seq, earliest, latest)
SELECT account_id, account, sum(if(amount > 0, amount, 0)), sum(if(amount < 0, -amount, 0)),
    max(seq), min(epoch_us(effective_at)), max(epoch_us(effective_at))
FROM piece WHERE seq > $after AND seq <= $through GROUP BY ALL

-- name: add_reservations
INSERT INTO parts (account_id, account, pending_debits, pending_credits)
SELECT account_id, account, sum(if(amount > 0, held, 0)), sum(if(amount < 0, held, 0))
FROM (SELECT *, if(released, -abs(amount), abs(amount)) AS held FROM piece)
WHERE seq > $after AND seq <= $through GROUP BY ALL

-- name: times
SELECT min(earliest), max(latest) FROM times WHERE first_seq BETWEEN $first AND $last

-- name: merge_parts
-- So that the table grows with the accounts, and not with their history.
BEGIN;
CREATE TABLE merged AS
SELECT account_id, account, sum(debits), sum(credits), sum(pending_debits), sum(pending_credits),
    max(last_seq), min(earliest), max(latest)
FROM parts GROUP BY account_id, account;
TRUNCATE parts;
INSERT INTO parts FROM merged;
DROP TABLE merged;
COMMIT;

-- name: unlike_checkpoints
SELECT account FROM read_csv($path, header = false, auto_detect = false,
    columns = {account_id: 'integer', account: 'text', kept: 'text'})
FULL JOIN (
    SELECT account_id, account, concat_ws(' ', sum(debits), sum(credits), sum(pending_debits),
        sum(pending_credits), max(last_seq), min(earliest), max(latest)) AS truth
    FROM parts GROUP BY account_id, account
) USING (account_id, account)
WHERE kept IS DISTINCT FROM truth ORDER BY account LIMIT 100
