-- A shard: one journal and its accounts. It refers to nothing outside its own schema.

-- The end of the journal. Its row lock is the only lock that a writer takes.
CREATE TABLE head (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    seq        bigint NOT NULL,       -- Of the last record.
    created_at timestamptz NOT NULL,  -- Of the last commit.
    turn       bigint NOT NULL,       -- Counts commits, even those that add no record.
    ledger     uuid,                  -- Whose shard this is.
    shards     integer NOT NULL DEFAULT 0,  -- In that ledger. 0 stops writes while one is added.
    closed_through  date,
    closing_through date,
    policy     text,  -- What needs four eyes, joined by commas.
    range_size bigint NOT NULL CHECK (range_size > 0)  -- Records in each new partition.
) WITH (fillfactor = 10);
INSERT INTO head (seq, created_at, turn, range_size) VALUES (0, clock_timestamp(), 0, 10000000);

CREATE TABLE currencies (
    code  text COLLATE "C" PRIMARY KEY,
    scale smallint NOT NULL CHECK (scale BETWEEN 0 AND 18)
);

-- No index covers a column that entries change, so every such update stays on its page.
CREATE TABLE accounts (
    id                integer PRIMARY KEY,
    shard             smallint NOT NULL,  -- If not this one, the row is a bucket.
    opened_seq        bigint NOT NULL,
    created_at        timestamptz NOT NULL,
    version           bigint NOT NULL DEFAULT 0,
    last_seq          bigint NOT NULL DEFAULT 0,
    last_late_seq     bigint NOT NULL DEFAULT 0,
    last_effective_at timestamptz,
    debits            numeric(60, 0) NOT NULL DEFAULT 0,  -- Only clearing accounts pass 38.
    credits           numeric(60, 0) NOT NULL DEFAULT 0,
    pending_debits    numeric(60, 0) NOT NULL DEFAULT 0,
    pending_credits   numeric(60, 0) NOT NULL DEFAULT 0,
    tallies           json,
    name              text COLLATE "C" NOT NULL UNIQUE,
    type              text NOT NULL,
    currency          text COLLATE "C" NOT NULL REFERENCES currencies,
    owner             text COLLATE "C" NOT NULL,
    shared            boolean NOT NULL,
    clearing          boolean NOT NULL,
    fx                boolean NOT NULL,
    overdraft_limit   numeric(38, 0),
    ceiling           numeric(38, 0),
    status            text NOT NULL,
    quarantined       boolean NOT NULL DEFAULT false,
    clears_within     integer,  -- Seconds.
    limits            json,
    metadata          json
) WITH (fillfactor = 70);
CREATE INDEX fx_accounts ON accounts (name) WHERE fx;
CREATE INDEX clearing_accounts ON accounts (name) WHERE clearing;

-- The journal is `entries` and `changes` together: each seq up to the head is in exactly one.

-- In this order: up to `capture` they have postings, and from `capture` on, reservations.
CREATE TYPE entry_type AS ENUM (
    'entry', 'adjustment', 'reversal', 'refund', 'capture', 'hold', 'amendment', 'void', 'expiry'
);

CREATE TABLE entries (
    seq            bigint PRIMARY KEY WITH (fillfactor = 100),
    created_at     timestamptz NOT NULL,
    effective_at   timestamptz NOT NULL,
    type           entry_type NOT NULL,
    forced         boolean NOT NULL DEFAULT false,
    by_operator    boolean NOT NULL DEFAULT false,
    principal      text NOT NULL,
    approver       text,
    key            text COLLATE "C",
    fingerprint    bytea,
    kind           text COLLATE "C",
    reference      text COLLATE "C",
    source         json,  -- Not jsonb, which would rewrite what the caller sent.
    metadata       json,
    target_id      text COLLATE "C",
    reason         text,
    reason_code    text COLLATE "C",
    expires_at     timestamptz,
    ending         text,
    fx             json,
    shortfalls     json,
    redrives       text COLLATE "C",
    redrive_reason text,
    template       json,  -- The name, version and parameters with which its event was booked.
    span           json,  -- All of its legs, if some are on other shards.
    origin         text COLLATE "C"  -- The id of another shard's entry, of which this is a part.
) PARTITION BY RANGE (seq);
CREATE INDEX entries_by_time ON entries (effective_at);
CREATE INDEX entries_by_kind ON entries (kind, seq) WHERE kind IS NOT NULL;
CREATE INDEX entries_by_reference ON entries (reference) WHERE reference IS NOT NULL;
CREATE INDEX entries_by_target ON entries (target_id) WHERE target_id IS NOT NULL;
CREATE INDEX forced_entries ON entries (seq) WHERE forced;
-- It costs next to nothing, even if an admin's key does all the posting.
CREATE INDEX operators_entries ON entries USING brin (seq) WITH (pages_per_range = 16, autosummarize = on)
    WHERE by_operator;

-- A posting is in its account's currency: it has no column in which to name another.
-- The widest columns come first, so that no row is padded.
CREATE TABLE postings (
    seq           bigint NOT NULL,
    effective_at  timestamptz NOT NULL,
    version       bigint NOT NULL,
    account_id    integer NOT NULL,
    leg           smallint NOT NULL,
    amount        numeric(38, 0) NOT NULL,  -- Debits are positive, credits negative.
    balance_after numeric(38, 0)            -- On the normal side; null for a shared account.
) PARTITION BY RANGE (seq);
-- Without `leg`, an entry's postings share one index tuple, which halves the index.
CREATE INDEX postings_by_entry ON postings (seq) WITH (fillfactor = 100);
CREATE INDEX postings_by_account ON postings (account_id, effective_at, seq);

-- What holds make pending, and what their later entries release.
CREATE TABLE reservations (
    seq           bigint NOT NULL,
    version       bigint NOT NULL,
    account_id    integer NOT NULL,
    leg           smallint NOT NULL,
    released      boolean NOT NULL,
    amount        numeric(38, 0) NOT NULL,
    balance_after numeric(38, 0)
) PARTITION BY RANGE (seq);
CREATE INDEX reservations_by_entry ON reservations (seq);
CREATE INDEX reservations_by_account ON reservations (account_id, seq);

-- The partitions of the three tables above.
CREATE TABLE ranges (
    first_seq bigint PRIMARY KEY,
    last_seq  bigint NOT NULL
);

-- Records that move no money. `subject` is what changed, as the change left it.
CREATE TABLE changes (
    seq         bigint PRIMARY KEY,
    created_at  timestamptz NOT NULL,
    account_id  integer,
    type        text NOT NULL,
    by_operator boolean NOT NULL DEFAULT false,
    principal   text NOT NULL,
    approver    text,
    key         text COLLATE "C",
    fingerprint bytea,
    subject     json NOT NULL,
    origin      text COLLATE "C"  -- The record of another shard that this mirrors.
);
CREATE INDEX changes_by_account ON changes (account_id, seq);

CREATE INDEX proposals ON changes (seq) WHERE type = 'proposal.made';

-- The proposals that may be undecided. A decision can be on any shard, and clears its row after.
CREATE TABLE open_proposals (
    seq bigint PRIMARY KEY
);

-- The record that holds each version of the chart.
CREATE TABLE charts (
    version integer PRIMARY KEY,
    seq     bigint NOT NULL
);

-- The tables below outlive any partition.

-- 120 bits of a key's SHA-256, because this table grows for ever and a key may be 255 bytes.
-- With its length, that fills two words.
CREATE FUNCTION key_digest(key text) RETURNS bytea STABLE STRICT PARALLEL SAFE
RETURN substr(sha256(convert_to(key, 'UTF8')), 1, 15);

CREATE TABLE idempotency_keys (
    digest bytea PRIMARY KEY,
    seq    bigint NOT NULL
);

CREATE TABLE refusals (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at  timestamptz NOT NULL,
    key         text COLLATE "C" NOT NULL UNIQUE,
    fingerprint bytea NOT NULL,
    code        text NOT NULL,
    detail      text NOT NULL,
    principal   text NOT NULL,
    movement    json,
    redrives    text COLLATE "C"
);

-- What can happen to an entry only once.
CREATE TABLE links (
    target_id  text COLLATE "C" NOT NULL,
    relation   text NOT NULL,  -- reversal, ending or forced capture.
    seq        bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (target_id, relation)
);

CREATE TABLE holds (
    seq        bigint PRIMARY KEY,
    id         text COLLATE "C" NOT NULL,
    status     text NOT NULL,
    expires_at timestamptz,
    authorised json NOT NULL,  -- [[account, amount, currency], ...]
    captured   json NOT NULL,
    ended_by   text COLLATE "C",
    forced     boolean NOT NULL
);
CREATE INDEX holds_by_deadline ON holds (expires_at) WHERE status = 'pending';

CREATE TABLE open_holds (
    account_id integer NOT NULL,
    seq        bigint NOT NULL,
    PRIMARY KEY (account_id, seq)
);

CREATE TABLE refund_totals (
    seq      bigint PRIMARY KEY,
    refunded json NOT NULL
);

-- How far each piece of background work has read the journal.
CREATE TABLE followers (
    name text COLLATE "C" PRIMARY KEY,
    seq  bigint NOT NULL
);
INSERT INTO followers VALUES ('anchors', 0);

-- Which server does each job.
CREATE TABLE leases (
    job        text COLLATE "C" PRIMARY KEY,
    holder     text NOT NULL,
    renewed_at timestamptz NOT NULL,
    until      timestamptz NOT NULL
) WITH (fillfactor = 10);

-- The totals of one stretch of an account's statement: the postings whose (effective_at, seq) is
-- after one place and up to another. An anchor at level 0 spans postings, and one at each higher
-- level spans anchors of the level below. All include the journal up to the follower `anchors`.
CREATE TABLE anchors (
    account_id integer NOT NULL,
    level      integer NOT NULL,
    after_at   timestamptz NOT NULL,
    after_seq  bigint NOT NULL,
    until_at   timestamptz NOT NULL,
    until_seq  bigint NOT NULL,
    min_seq    bigint NOT NULL,
    max_seq    bigint NOT NULL,
    postings   bigint NOT NULL,
    debits     numeric(60, 0) NOT NULL,
    credits    numeric(60, 0) NOT NULL,
    PRIMARY KEY (account_id, level, until_at, until_seq)
) WITH (fillfactor = 80);

CREATE TABLE metadata_keys (
    name text COLLATE "C" PRIMARY KEY
);

CREATE TABLE metadata_index (
    name   text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,  -- key_digest of the value.
    seq    bigint NOT NULL,
    PRIMARY KEY (name, digest, seq)
);
