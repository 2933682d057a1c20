-- What stays in PostgreSQL of the records that have left for the archive.

-- Entries, postings and reservations up to this record are read from the archive. Their partitions
-- may be attached for a little longer, so whatever sums them must leave them out.
CREATE TABLE pruned (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    through  bigint NOT NULL,
    begun    boolean NOT NULL DEFAULT false,  -- Set a little before `through` first rises.
    last_effective_at timestamptz             -- None of those entries is effective later.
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
    pending_credits   numeric(60, 0) NOT NULL,
    first_effective_at timestamptz
);

-- When each of their commits was made.
CREATE TABLE pruned_commits (
    first_seq  bigint PRIMARY KEY,
    created_at timestamptz NOT NULL
);

-- Two ways into them that booking takes, and that must not cost a search of the archive.
CREATE TABLE pruned_holds (
    seq       bigint NOT NULL,
    reference text COLLATE "C" NOT NULL,
    template  text NOT NULL,
    PRIMARY KEY (reference, seq)
);
CREATE TABLE pruned_corrections (  -- Adjustments and reversals.
    seq       bigint NOT NULL,
    target_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (target_id, seq)
);

-- The files that hold them, a row for each seal. The times are those of its entries that are pruned.
CREATE TABLE pruned_files (
    first_seq           bigint NOT NULL,
    last_seq            bigint PRIMARY KEY,
    first_effective_at  timestamptz NOT NULL,
    last_effective_at   timestamptz NOT NULL,
    entries_sha256      text NOT NULL,
    postings_sha256     text NOT NULL,
    reservations_sha256 text NOT NULL
);
