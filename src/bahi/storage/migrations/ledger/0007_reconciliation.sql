-- Reconciliation. A source's settings are in the journal, and `source` is the record that began it.

-- Whatever changes lines, postings or matches locks this row first. So items commit in the order
-- of their ids, and matching need only remember the last that it has seen.
CREATE TABLE recon_state (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    instructed  bigint NOT NULL DEFAULT 0,  -- The last journal record that was carried out.
    examined    bigint NOT NULL DEFAULT 0,  -- The last item that matching has seen.
    examined_on date                        -- Null: it must look again.
);
INSERT INTO recon_state DEFAULT VALUES;

CREATE TABLE recon_files (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    name          text NOT NULL,
    source        text,  -- The name that came with it.
    reading       json NOT NULL,
    status        text NOT NULL DEFAULT 'arriving'
        CHECK (status IN ('arriving', 'reading', 'matching', 'done', 'failed', 'withdrawn')),
    sha256        text,
    bytes         bigint,
    claimed_until timestamptz NOT NULL,  -- After this, another server may take it up.
    attempts      integer NOT NULL DEFAULT 0,
    percent       integer NOT NULL DEFAULT 0,
    format        text,
    error         text,
    skipped       integer NOT NULL DEFAULT 0  -- Statements of accounts that are not reconciled.
);
CREATE INDEX unfinished_recon_files ON recon_files (id)
    WHERE status IN ('arriving', 'reading', 'matching');
CREATE INDEX recon_files_by_content ON recon_files (sha256);

-- A file's bytes, until it has been read.
CREATE TABLE recon_chunks (
    file    bigint NOT NULL,
    number  integer NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (file, number)
);
ALTER TABLE recon_chunks ALTER content SET STORAGE EXTERNAL;

CREATE TABLE recon_statements (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file      bigint NOT NULL REFERENCES recon_files,
    source    bigint NOT NULL,
    account   text,
    opening   numeric(38, 0),
    closing   numeric(38, 0),
    lines     integer NOT NULL,
    new_lines integer NOT NULL DEFAULT 0,
    net       numeric(60, 0) NOT NULL,
    first_day date,
    last_day  date,
    flaws     text[] NOT NULL,
    is_repeat boolean NOT NULL  -- An earlier file had the same statement.
);
CREATE INDEX recon_statements_by_file ON recon_statements (file);
CREATE INDEX recon_statements_by_source ON recon_statements (source, last_day);

-- Lines, postings and payouts are all *items*, with one run of ids. Money in is positive.
CREATE SEQUENCE recon_item_ids;

CREATE TABLE recon_lines (
    id         bigint PRIMARY KEY DEFAULT nextval('recon_item_ids'),
    source     bigint NOT NULL,
    statement  bigint NOT NULL,
    day        date NOT NULL,
    place      integer NOT NULL,
    occurrence integer NOT NULL,  -- Among the lines with its digest.
    digest     bytea NOT NULL,
    amount     numeric(38, 0) NOT NULL,  -- What the source's account should show for it.
    fee        numeric(38, 0) NOT NULL,  -- Still to be booked when it settles, as is the tax.
    tax        numeric(38, 0) NOT NULL,
    kind       text NOT NULL,
    own_id     text,
    refs       text[] NOT NULL,
    text       text NOT NULL,
    batch      text COLLATE "C",
    batched_by bigint,  -- The later statement that gave it its batch, if it came with none.
    UNIQUE (source, digest, occurrence)
);
CREATE INDEX recon_lines_batched_later ON recon_lines (batched_by) WHERE batched_by IS NOT NULL;
CREATE INDEX recon_lines_by_statement ON recon_lines USING brin (statement) WITH (autosummarize);
CREATE INDEX recon_lines_by_day ON recon_lines (source, day);
CREATE INDEX recon_lines_by_batch ON recon_lines (source, batch, id) WHERE batch IS NOT NULL;

-- What each entry moved on a source's account. It is a copy, so that one statement can match the
-- postings of every shard, and of the archive.
CREATE TABLE recon_postings (
    id            bigint PRIMARY KEY DEFAULT nextval('recon_item_ids'),
    source        bigint NOT NULL,
    day           date NOT NULL,
    is_settlement boolean NOT NULL DEFAULT false,  -- Of a provider: it is no line's counterpart.
    amount        numeric(38, 0) NOT NULL,
    entry_id      text COLLATE "C" NOT NULL,
    type          text NOT NULL,
    target_id     text COLLATE "C",  -- Of a reversal or an adjustment.
    kind          text,
    reference     text,
    key           text COLLATE "C",
    batch         text COLLATE "C",
    UNIQUE (entry_id, source)
);
CREATE INDEX recon_postings_by_key ON recon_postings (key);

-- How far each journal has been copied.
CREATE TABLE recon_marks (
    source     bigint NOT NULL,
    shard      smallint NOT NULL,
    seq        bigint NOT NULL DEFAULT 0,
    created_at timestamptz,
    earlier    numeric(60, 0) NOT NULL DEFAULT 0,  -- The postings from before the source's start.
    PRIMARY KEY (source, shard)
);

-- What a provider's batches should bring to the bank.
CREATE TABLE recon_payouts (
    id           bigint PRIMARY KEY DEFAULT nextval('recon_item_ids'),
    source       bigint NOT NULL,
    batch        text COLLATE "C" NOT NULL,
    reference    text,
    day          date NOT NULL,
    amount       numeric(60, 0) NOT NULL,
    fee          numeric(60, 0) NOT NULL,
    tax          numeric(60, 0) NOT NULL,
    leftover     numeric(60, 0) NOT NULL,  -- What its lines come to beyond the payout itself.
    lines        integer NOT NULL,
    booked_lines integer,  -- Null until booking begins.
    problem      text,     -- Why it is not booked.
    UNIQUE (source, batch)
);

-- A bank's line is matched twice over: with the ledger, and with a payout.
CREATE TYPE recon_pairing AS ENUM ('ledger', 'payout');

-- The items that share a `match` are each other's counterparts. The key lets none match twice.
CREATE TABLE recon_matches (
    item    bigint NOT NULL,
    match   bigint NOT NULL,  -- The id of the first of them.
    pairing recon_pairing NOT NULL,
    rule    text NOT NULL,
    PRIMARY KEY (item, pairing)
);
CREATE INDEX recon_matches_by_match ON recon_matches (match);

-- The items that matching has seen, and left.
CREATE TABLE recon_open (
    item    bigint NOT NULL,
    pairing recon_pairing NOT NULL,
    source  bigint NOT NULL,  -- For a payout, the bank.
    state   text NOT NULL,
    case_id bigint,
    apart   bigint,  -- The match that an operator undid, so that it is not made again.
    PRIMARY KEY (item, pairing)
);
CREATE INDEX recon_open_by_source ON recon_open (source, pairing, item);

CREATE TABLE recon_cases (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source      bigint NOT NULL,
    scope       text NOT NULL,  -- A pairing, `statements` or `batches`.
    subject     text COLLATE "C" NOT NULL,  -- By which the next run knows it.
    class       text NOT NULL,
    day         date NOT NULL,
    last_day    date,  -- Of days that no statement covers.
    reference   text,
    expected    numeric(60, 0) NOT NULL,
    reported    numeric(60, 0) NOT NULL,
    detail      text,
    items       bigint[] NOT NULL,
    owner       text,
    opened_at   timestamptz NOT NULL DEFAULT now(),
    due_at      timestamptz NOT NULL,
    is_announced boolean NOT NULL DEFAULT false,  -- As overdue.
    resolution  json,  -- The latest adjusting entry that was asked for, stored before it is sent.
    is_awaited  boolean NOT NULL DEFAULT false,  -- Its outcome is not known yet.
    proposal_id text,
    entry_id    text COLLATE "C",
    closed_at   timestamptz,
    outcome     text CHECK (outcome IN ('matched', 'resolved', 'dismissed', 'cleared')),
    reason_code text
);
CREATE UNIQUE INDEX open_recon_cases ON recon_cases (source, scope, subject) WHERE closed_at IS NULL;
CREATE INDEX dismissed_recon_cases ON recon_cases (source, scope, subject) WHERE outcome = 'dismissed';
CREATE INDEX recon_cases_to_work ON recon_cases (id) WHERE closed_at IS NULL;
CREATE INDEX awaited_recon_cases ON recon_cases (id) WHERE is_awaited;

CREATE TABLE recon_history (
    id         bigint GENERATED ALWAYS AS IDENTITY,
    case_id    bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    principal  text NOT NULL,
    approver   text,
    action     text NOT NULL,
    text       text,
    key        text,  -- Of a note's request, so that a retry adds no second.
    PRIMARY KEY (case_id, id),
    UNIQUE (case_id, key)
);

CREATE VIEW recon_items AS
    SELECT id, 'line' AS type, source, day, amount, fee, tax, kind,
        coalesce(refs[1], own_id) AS reference, text, batch, NULL AS entry_id, statement, place,
        amount = 0 OR kind IN ('payout', 'transfer') AS is_settlement, 'ledger'::recon_pairing AS pairing
    FROM recon_lines
    UNION ALL
    SELECT id, 'posting', source, day, amount, 0::numeric(38, 0), 0::numeric(38, 0), kind,
        reference, '', batch, entry_id, NULL, NULL, is_settlement, 'ledger'::recon_pairing
    FROM recon_postings
    UNION ALL
    SELECT id, 'payout', source, day, amount, fee, tax, 'payout',
        coalesce(reference, batch), '', batch, NULL, NULL, NULL, false, 'payout'::recon_pairing
    FROM recon_payouts;

CREATE VIEW recon_states AS
SELECT it.*, statement.file, own.match, own.rule, open.case_id, paid.match AS payout_match,
    CASE
        WHEN own.rule = 'dismissed' THEN 'dismissed'
        WHEN own.item IS NOT NULL THEN 'matched'
        WHEN open.item IS NOT NULL THEN open.state
        WHEN is_settlement THEN 'settlement'
        WHEN it.id > (SELECT examined FROM recon_state) THEN 'new'
        ELSE 'not_covered'
    END AS state
FROM recon_items AS it
LEFT JOIN recon_statements AS statement ON statement.id = it.statement
LEFT JOIN recon_matches AS own ON own.item = it.id AND own.pairing = it.pairing
LEFT JOIN recon_open AS open ON open.item = it.id AND open.pairing = it.pairing
LEFT JOIN recon_matches AS paid ON paid.item = it.id AND paid.pairing = 'payout' AND type = 'line';

-- A reference as it is compared. Banks also drop and add punctuation.
CREATE FUNCTION recon_key(reference text, is_bank boolean) RETURNS text IMMUTABLE PARALLEL SAFE
RETURN nullif(
    upper(CASE WHEN is_bank THEN translate(reference, ' -_./:#', '') ELSE btrim(reference) END COLLATE "C"),
    ''
);

-- The words of a narrative that could be a reference, with and without their hyphens.
CREATE FUNCTION recon_words(narrative text) RETURNS text[] IMMUTABLE PARALLEL SAFE
RETURN ARRAY(
    SELECT word
    FROM unnest(
        regexp_split_to_array(narrative, '[\s,;()]+')
        || regexp_split_to_array(narrative, '[\s,;()/:+*?]+')
        || regexp_split_to_array(narrative, '[\s,;()/:+*?-]+')
    ) AS word
    WHERE word ~ '[0-9_]' AND length(word) >= CASE WHEN word ~ '[A-Za-z]' THEN 3 ELSE 5 END
);
