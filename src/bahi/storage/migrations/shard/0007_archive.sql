-- What stays in PostgreSQL of the records that have left for the archive.

-- Entries, postings and reservations up to this record are read from the archive. Their partitions
-- may be attached for a little longer, so whatever sums them must leave them out.
CREATE TABLE pruned (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    through  bigint NOT NULL
);
INSERT INTO pruned (through) VALUES (0);

-- Each account's counters as those records left them. An account that had none has no row.
CREATE TABLE checkpoints (
    account_id        integer PRIMARY KEY,
    version           bigint NOT NULL,
    last_seq          bigint NOT NULL,
    last_late_seq     bigint NOT NULL,
    last_effective_at timestamptz,
    debits            numeric(60, 0) NOT NULL,
    credits           numeric(60, 0) NOT NULL,
    pending_debits    numeric(60, 0) NOT NULL,
    pending_credits   numeric(60, 0) NOT NULL
);
