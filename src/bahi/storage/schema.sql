-- Bahi's schema, as the migrations leave it. It is for reading: nothing runs it.
-- `make generate` writes this file. To change the schema, add a migration.
-- The journal's partitions are left out, and the serving role's rights are in each grants.sql.

-- =================================================================================================
-- The schema bahi: what a ledger has once.
-- =================================================================================================

-- The migrations that have been applied.
CREATE TABLE migrations (
    number     integer NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (number)
);

CREATE TABLE ledger (
    only_row   boolean NOT NULL DEFAULT true,
    id         uuid NOT NULL DEFAULT gen_random_uuid(),
    timezone   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (only_row),
    CHECK (only_row)
);

CREATE TABLE api_keys (
    id         text COLLATE "C" NOT NULL,
    digest     bytea NOT NULL,  -- SHA-256 of the secret, which is never stored.
    principal  text NOT NULL,
    role       text NOT NULL,
    prefixes   text[] NOT NULL,
    may_force  boolean NOT NULL,
    templates  text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    revoked_at timestamptz,
    revoked_by text,
    PRIMARY KEY (id),
    CHECK (role = ANY (ARRAY['reader', 'service', 'operator', 'admin'])),
    UNIQUE (digest)
);

-- Of the console. A link is exchanged, once, for a session.
CREATE TABLE sessions (
    digest     bytea NOT NULL,  -- SHA-256 of the token, which is never stored.
    key_id     text COLLATE "C" NOT NULL,
    is_link    boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (digest),
    FOREIGN KEY (key_id) REFERENCES api_keys(id)
);

CREATE TABLE shards (
    number     smallint NOT NULL,
    name       text NOT NULL,
    reserved   boolean NOT NULL,  -- Only for owners that are pinned to it.
    is_founder boolean NOT NULL,  -- The ledger began with it.
    is_made    boolean NOT NULL,  -- Its schema exists, so if that is missing the URL is wrong.
    PRIMARY KEY (number),
    UNIQUE (name)
);

-- The directory. Nothing in it ever moves. It is empty while the ledger has one shard.
CREATE TABLE owners (
    owner text COLLATE "C" NOT NULL,
    shard smallint NOT NULL,
    PRIMARY KEY (owner)
);

CREATE TABLE places (
    name   text COLLATE "C" NOT NULL,
    shard  smallint NOT NULL,
    shared boolean NOT NULL DEFAULT false,  -- Every shard has its bucket.
    PRIMARY KEY (name)
);

-- Messages that ingest could not book. Each waits for an operator, and holds up no other.
CREATE TABLE dead_letters (
    id         bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    digest     bytea NOT NULL,  -- Of the principal and the text, so that a copy adds no row.
    created_at timestamptz NOT NULL DEFAULT now(),
    principal  text NOT NULL,
    source     text NOT NULL,
    position   text NOT NULL,
    text       bytea NOT NULL,  -- UTF-8, which may hold a NUL.
    event_id   text COLLATE "C",
    new_id     text COLLATE "C",  -- Given by an operator, if it had none of its own.
    code       text NOT NULL,
    detail     text NOT NULL,
    status     text NOT NULL DEFAULT 'open',
    entry_id   text,
    closed_at  timestamptz,
    closed_by  text,
    reason     text,
    message    text,  -- The detail with its amounts in decimals. Earlier dead letters have none.
    PRIMARY KEY (id),
    CHECK (status = ANY (ARRAY['open', 'booked', 'dismissed'])),
    UNIQUE (digest)
);
CREATE INDEX dead_letters_by_event ON dead_letters (event_id);
CREATE INDEX dead_letters_by_status ON dead_letters (status, id);

CREATE TABLE webhooks (
    id               text COLLATE "C" NOT NULL,
    url              text NOT NULL,
    types            text[] NOT NULL,  -- Empty: all.
    prefix           text,
    pause_reason     text,  -- Null while it is active.
    secret           text NOT NULL,  -- It signs, so a digest would not do.
    old_secret       text,
    old_secret_until timestamptz,
    place            text NOT NULL,
    revision         bigint NOT NULL DEFAULT 0,  -- Work that began under an earlier one must stop.
    created_at       timestamptz NOT NULL DEFAULT now(),
    created_by       text NOT NULL,
    PRIMARY KEY (id)
);

-- A webhook's queue and its log.
CREATE TABLE deliveries (
    webhook_id text COLLATE "C" NOT NULL,
    number     bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    event_id   text COLLATE "C" NOT NULL,
    type       text NOT NULL,
    body       bytea NOT NULL,
    state      text NOT NULL DEFAULT 'pending',
    queued_at  timestamptz NOT NULL DEFAULT now(),
    due_at     timestamptz NOT NULL DEFAULT now(),
    tries      integer NOT NULL DEFAULT 0,  -- Since it was queued.
    attempts   jsonb NOT NULL DEFAULT '[]',  -- The latest, with their outcomes.
    PRIMARY KEY (webhook_id, number),
    CHECK (state = ANY (ARRAY['pending', 'delivered', 'failed'])),
    FOREIGN KEY (webhook_id) REFERENCES webhooks(id) ON DELETE CASCADE,
    UNIQUE (webhook_id, event_id)
);
CREATE INDEX deliveries_by_state ON deliveries (webhook_id, state, number);
CREATE INDEX due_deliveries ON deliveries (webhook_id, due_at, number) WHERE state = 'pending';

CREATE FUNCTION pending_of(webhook text) RETURNS bigint STABLE
RETURN (SELECT count(*) FROM deliveries WHERE webhook_id = webhook AND state = 'pending');

CREATE TABLE kafka_topics (
    name  text COLLATE "C" NOT NULL,
    place text NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE imports (
    id         text COLLATE "C" NOT NULL,  -- Derived from its windows.
    number     bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    kind       text NOT NULL,
    name       text NOT NULL,  -- Of the file, when it was first imported.
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    PRIMARY KEY (id),
    CHECK (kind = ANY (ARRAY['accounts', 'balances', 'history'])),
    UNIQUE (number)
);

CREATE TABLE import_windows (
    import_id  text COLLATE "C" NOT NULL,
    number     integer NOT NULL,  -- From 1.
    checksum   text NOT NULL,
    items      integer NOT NULL,
    totals     json NOT NULL,  -- [[currency, debits, credits], ...]
    refused    integer,  -- These three are of its last attempt.
    applied_at timestamptz,
    applied_by text,
    PRIMARY KEY (import_id, number),
    FOREIGN KEY (import_id) REFERENCES imports(id)
);

-- An opening balance of 0 has no entry, but binds later imports as any other does.
CREATE TABLE zero_openings (
    account text COLLATE "C" NOT NULL,
    as_of   timestamptz NOT NULL,
    PRIMARY KEY (account)
);

CREATE TABLE gl_exports (
    number        integer NOT NULL,  -- From 1, without gaps.
    through       date NOT NULL,  -- The last effective day that it covers.
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    chart_version integer NOT NULL,  -- Which gave the codes.
    reaches       json NOT NULL,  -- How far it read each journal.
    totals        json NOT NULL,
    uncoded       text[] NOT NULL,  -- Some of the accounts that had no code.
    lines         json NOT NULL,
    PRIMARY KEY (number),
    UNIQUE (through)
);

-- It has no rows. A table of work that is driven step by step takes these columns with LIKE.
CREATE TABLE steps (
    due_at        timestamptz DEFAULT now(),  -- Of its next step. Null: it has none.
    claimed_until timestamptz,
    turn          bigint NOT NULL DEFAULT 0,  -- Work that began under an earlier one is not stored.
    tries         integer NOT NULL DEFAULT 0,  -- Of its present step.
    waiting_since timestamptz,  -- When that step was first due.
    stuck_at      timestamptz,  -- When it was handed to an operator.
    history       jsonb NOT NULL DEFAULT '[]'
);

-- A note that repeats the last is left out, and only the latest hundred are kept.
CREATE FUNCTION noted(history jsonb, note text) RETURNS jsonb STABLE
RETURN CASE WHEN history -> -1 ->> 'note' = note THEN history ELSE jsonb_path_query_array(
    history || jsonb_build_object('at', now(), 'note', note), '$[last - 99 to last]'
) END;

-- Such work moves on after its request is answered, so a replay cannot be rendered from its row.
CREATE TABLE first_answers (
    request_id text COLLATE "C" NOT NULL,
    answer     bytea NOT NULL,
    PRIMARY KEY (request_id)
);

-- Whatever changes lines, postings or matches locks this row first. So items commit in the order
-- of their ids, and matching need only remember the last that it has seen.
CREATE TABLE recon_state (
    only_row    boolean NOT NULL DEFAULT true,
    instructed  bigint NOT NULL DEFAULT 0,  -- The last journal record that was carried out.
    examined    bigint NOT NULL DEFAULT 0,  -- The last item that matching has seen.
    examined_on date,  -- Null: it must look again.
    PRIMARY KEY (only_row),
    CHECK (only_row)
);

CREATE TABLE recon_files (
    id            bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    name          text NOT NULL,
    source        text,  -- The name that came with it.
    reading       json NOT NULL,
    status        text NOT NULL DEFAULT 'arriving',
    sha256        text,
    bytes         bigint,
    claimed_until timestamptz NOT NULL,  -- After this, another server may take it up.
    attempts      integer NOT NULL DEFAULT 0,
    percent       integer NOT NULL DEFAULT 0,
    format        text,
    error         text,
    skipped       integer NOT NULL DEFAULT 0,  -- Statements of accounts that are not reconciled.
    by_operator   boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id),
    CHECK (status = ANY (ARRAY['arriving', 'reading', 'matching', 'done',
        'failed', 'withdrawn']))
);
CREATE INDEX recon_files_by_content ON recon_files (sha256);
CREATE INDEX unfinished_recon_files ON recon_files (id) WHERE status = ANY (ARRAY['arriving',
    'reading', 'matching']);

-- A file's bytes, until it has been read.
CREATE TABLE recon_chunks (
    file    bigint NOT NULL,
    number  integer NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (file, number)
);

CREATE TABLE recon_statements (
    id        bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    file      bigint NOT NULL,
    source    bigint NOT NULL,
    account   text,
    opening   numeric(38,0),
    closing   numeric(38,0),
    lines     integer NOT NULL,
    new_lines integer NOT NULL DEFAULT 0,
    net       numeric(60,0) NOT NULL,
    first_day date,
    last_day  date,
    flaws     text[] NOT NULL,
    is_repeat boolean NOT NULL,  -- An earlier file had the same statement.
    PRIMARY KEY (id),
    FOREIGN KEY (file) REFERENCES recon_files(id)
);
CREATE INDEX recon_statements_by_file ON recon_statements (file);
CREATE INDEX recon_statements_by_source ON recon_statements (source, last_day);

-- Lines, postings and payouts are all *items*, with one run of ids. Money in is positive.
CREATE SEQUENCE recon_item_ids;

CREATE TABLE recon_lines (
    id         bigint NOT NULL DEFAULT nextval('recon_item_ids'::regclass),
    source     bigint NOT NULL,
    statement  bigint NOT NULL,
    day        date NOT NULL,
    place      integer NOT NULL,
    occurrence integer NOT NULL,  -- Among the lines with its digest.
    digest     bytea NOT NULL,
    amount     numeric(38,0) NOT NULL,  -- What the source's account should show for it.
    fee        numeric(38,0) NOT NULL,  -- Still to be booked when it settles, as is the tax.
    tax        numeric(38,0) NOT NULL,
    kind       text NOT NULL,
    own_id     text,
    refs       text[] NOT NULL,
    text       text NOT NULL,
    batch      text COLLATE "C",
    batched_by bigint,  -- The later statement that gave it its batch, if it came with none.
    PRIMARY KEY (id),
    UNIQUE (source, digest, occurrence)
);
CREATE INDEX recon_lines_batched_later ON recon_lines (batched_by) WHERE batched_by IS NOT NULL;
CREATE INDEX recon_lines_by_batch ON recon_lines (source, batch, id) WHERE batch IS NOT NULL;
CREATE INDEX recon_lines_by_day ON recon_lines (source, day);
CREATE INDEX recon_lines_by_statement ON recon_lines USING brin (statement) WITH
    (autosummarize='true');

-- What each entry moved on a source's account. It is a copy, so that one statement can match the
-- postings of every shard, and of the archive.
CREATE TABLE recon_postings (
    id            bigint NOT NULL DEFAULT nextval('recon_item_ids'::regclass),
    source        bigint NOT NULL,
    day           date NOT NULL,
    is_settlement boolean NOT NULL DEFAULT false,  -- Of a provider: it is no line's counterpart.
    amount        numeric(38,0) NOT NULL,
    entry_id      text COLLATE "C" NOT NULL,
    type          text NOT NULL,
    target_id     text COLLATE "C",  -- Of a reversal or an adjustment.
    kind          text,
    reference     text,
    key           text COLLATE "C",
    batch         text COLLATE "C",
    PRIMARY KEY (id),
    UNIQUE (entry_id, source)
);
CREATE INDEX recon_postings_by_key ON recon_postings (key);

-- How far each journal has been copied.
CREATE TABLE recon_marks (
    source     bigint NOT NULL,
    shard      smallint NOT NULL,
    seq        bigint NOT NULL DEFAULT 0,
    created_at timestamptz,
    earlier    numeric(60,0) NOT NULL DEFAULT 0,  -- The postings from before the source's start.
    PRIMARY KEY (source, shard)
);

-- What a provider's batches should bring to the bank.
CREATE TABLE recon_payouts (
    id           bigint NOT NULL DEFAULT nextval('recon_item_ids'::regclass),
    source       bigint NOT NULL,
    batch        text COLLATE "C" NOT NULL,
    reference    text,
    day          date NOT NULL,
    amount       numeric(60,0) NOT NULL,
    fee          numeric(60,0) NOT NULL,
    tax          numeric(60,0) NOT NULL,
    leftover     numeric(60,0) NOT NULL,  -- What its lines come to beyond the payout itself.
    lines        integer NOT NULL,
    booked_lines integer,  -- Null until booking begins.
    problem      text,  -- Why it is not booked.
    -- The files that changed a payout's day or reference. They need have added no line to it.
    amended_by   bigint[] NOT NULL DEFAULT '{}'::bigint[],
    PRIMARY KEY (id),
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
    id           bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    source       bigint NOT NULL,
    scope        text NOT NULL,  -- A pairing, `statements` or `batches`.
    subject      text COLLATE "C" NOT NULL,  -- By which the next run knows it.
    class        text NOT NULL,
    day          date NOT NULL,
    last_day     date,  -- Of days that no statement covers.
    reference    text,
    expected     numeric(60,0) NOT NULL,
    reported     numeric(60,0) NOT NULL,
    detail       text,
    items        bigint[] NOT NULL,
    owner        text,
    opened_at    timestamptz NOT NULL DEFAULT now(),
    due_at       timestamptz NOT NULL,
    is_announced boolean NOT NULL DEFAULT false,  -- As overdue.
    resolution   json,  -- The latest adjusting entry that was asked for, stored before it is sent.
    is_awaited   boolean NOT NULL DEFAULT false,  -- Its outcome is not known yet.
    proposal_id  text,
    entry_id     text COLLATE "C",
    closed_at    timestamptz,
    outcome      text,
    reason_code  text,
    PRIMARY KEY (id),
    CHECK (outcome = ANY (ARRAY['matched', 'resolved', 'dismissed',
        'cleared']))
);
CREATE INDEX awaited_recon_cases ON recon_cases (id) WHERE is_awaited;
CREATE INDEX dismissed_recon_cases ON recon_cases (source, scope, subject) WHERE outcome =
    'dismissed';
CREATE UNIQUE INDEX open_recon_cases ON recon_cases (source, scope, subject) WHERE closed_at IS NULL;
CREATE INDEX recon_cases_to_work ON recon_cases (id) WHERE closed_at IS NULL;

CREATE TABLE recon_history (
    id         bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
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

-- Payments through providers. Each names its accounts, so a later setting changes none under way.
CREATE TABLE payments (
    id              text COLLATE "C" NOT NULL,  -- Sorts by age.
    provider        text NOT NULL,
    provider_id     text COLLATE "C",
    state           text NOT NULL DEFAULT 'created',
    step            text DEFAULT 'hold',
    intent          text,  -- capture or cancel. Null: nobody has said yet.
    intent_request  text,
    failure         text,
    currency        text NOT NULL,
    amount          numeric(38,0) NOT NULL,
    fee             numeric(38,0) NOT NULL,
    capture_amount  numeric(38,0) NOT NULL,  -- As asked for, and then as the provider confirms.
    capture_fee     numeric(38,0) NOT NULL,
    payment_method  text NOT NULL,
    customer        text,
    order_reference text COLLATE "C",  -- The caller's own.
    payee           text COLLATE "C" NOT NULL,
    receivable      text NOT NULL,
    fees            text NOT NULL,
    suspense        text NOT NULL,
    pending         text,  -- Where the payee's share waits, if it does.
    available_after integer NOT NULL,
    available_at    timestamptz,
    released        numeric(38,0),  -- From `pending`. It is fixed before it is posted.
    in_suspense     boolean NOT NULL DEFAULT false,
    hold_id         text,
    entry_id        text,
    created_at      timestamptz NOT NULL DEFAULT now(),
    created_by      text NOT NULL,
    due_at          timestamptz DEFAULT now(),
    claimed_until   timestamptz,
    turn            bigint NOT NULL DEFAULT 0,
    tries           integer NOT NULL DEFAULT 0,
    waiting_since   timestamptz,
    stuck_at        timestamptz,
    history         jsonb NOT NULL DEFAULT '[]',
    decline_code    text,
    failure_message text,
    terms           text,  -- What the provider keeps to identify the ledger and request.
    ask_at          timestamptz,  -- Set while a ruling waits for the provider to bear it out.
    undo_entry_id   text,
    PRIMARY KEY (id),
    CHECK (amount > 0::numeric),
    CHECK (fee >= 0::numeric AND fee <= amount)
);
CREATE INDEX due_payments ON payments (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX payments_by_age ON payments (created_at, id);
CREATE INDEX payments_by_order ON payments (order_reference) WHERE order_reference IS NOT NULL;
CREATE INDEX payments_by_payee ON payments (payee, created_at, id);
CREATE INDEX payments_by_provider ON payments (provider, currency);
CREATE INDEX payments_by_provider_id ON payments (provider_id) WHERE provider_id IS NOT NULL;
CREATE INDEX payments_by_state ON payments (state, created_at, id) WHERE state <> 'captured';
CREATE INDEX ruled_payments ON payments (ask_at) WHERE ask_at IS NOT NULL;
CREATE INDEX stuck_payments ON payments (created_at, id) WHERE stuck_at IS NOT NULL;

CREATE TABLE refunds (
    id              text COLLATE "C" NOT NULL,
    payment_id      text COLLATE "C" NOT NULL,
    provider_id     text COLLATE "C",
    state           text NOT NULL DEFAULT 'created',
    step            text,
    failure         text,
    refusal         text,  -- The ledger's code, if it would not reserve the money.
    currency        text NOT NULL,
    amount          numeric(38,0) NOT NULL,
    fee             numeric(38,0) NOT NULL,
    payer           text NOT NULL,
    reference       text NOT NULL,  -- Of its entries: what the provider's reports know it by.
    hold_id         text,
    entry_id        text,
    created_at      timestamptz NOT NULL DEFAULT now(),
    created_by      text NOT NULL,
    due_at          timestamptz DEFAULT now(),
    claimed_until   timestamptz,
    turn            bigint NOT NULL DEFAULT 0,
    tries           integer NOT NULL DEFAULT 0,
    waiting_since   timestamptz,
    stuck_at        timestamptz,
    history         jsonb NOT NULL DEFAULT '[]',
    decline_code    text,
    failure_message text,
    terms           text,
    ask_at          timestamptz,
    refused_with    text,
    PRIMARY KEY (id),
    CHECK (amount > 0::numeric),
    CHECK (fee >= 0::numeric AND fee <= amount),
    FOREIGN KEY (payment_id) REFERENCES payments(id)
);
CREATE INDEX due_refunds ON refunds (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX refunds_by_age ON refunds (created_at, id);
CREATE INDEX refunds_by_payment ON refunds (payment_id, id);
CREATE INDEX refunds_by_provider_id ON refunds (provider_id) WHERE provider_id IS NOT NULL;
CREATE INDEX ruled_refunds ON refunds (ask_at) WHERE ask_at IS NOT NULL;
CREATE INDEX stuck_refunds ON refunds (id) WHERE stuck_at IS NOT NULL;

CREATE TABLE disputes (
    payment_id text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,  -- The provider's.
    state      text NOT NULL,
    reason     text NOT NULL,
    amount     numeric(38,0) NOT NULL,
    withdrawn  numeric(38,0) NOT NULL,
    seen_at    timestamptz NOT NULL,
    PRIMARY KEY (payment_id, id),
    FOREIGN KEY (payment_id) REFERENCES payments(id)
);

-- Providers' webhooks. Each only says what to look at. They are kept for a day once dealt with.
CREATE TABLE provider_messages (
    id            text COLLATE "C" NOT NULL,
    provider      text NOT NULL,
    subject       text NOT NULL,
    subject_id    text NOT NULL,
    payment_id    text,
    received_at   timestamptz NOT NULL DEFAULT now(),
    due_at        timestamptz DEFAULT now(),
    claimed_until timestamptz,
    turn          bigint NOT NULL DEFAULT 0,
    tries         integer NOT NULL DEFAULT 0,
    waiting_since timestamptz,
    stuck_at      timestamptz,
    history       jsonb NOT NULL DEFAULT '[]',
    charge_id     text COLLATE "C",  -- The provider's id of the payment that a message concerns.
    PRIMARY KEY (id)
);
CREATE INDEX due_provider_messages ON provider_messages (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX old_provider_messages ON provider_messages (received_at) WHERE due_at IS NULL;

CREATE TABLE payout_runs (
    id            text COLLATE "C" NOT NULL,
    number        bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    state         text NOT NULL DEFAULT 'paying',
    prefix        text NOT NULL,
    currency      text NOT NULL,
    minimum       numeric(38,0) NOT NULL,
    clearing      text NOT NULL,
    bank          text NOT NULL,
    suspense      text NOT NULL,
    planned_to    text COLLATE "C" NOT NULL DEFAULT '',  -- The last account that it has read.
    paid          integer NOT NULL DEFAULT 0,
    skipped       integer NOT NULL DEFAULT 0,
    total         numeric(60,0) NOT NULL DEFAULT 0,
    confirmation  text,  -- The request that gave it.
    entry_id      text,
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    due_at        timestamptz DEFAULT now(),
    claimed_until timestamptz,
    turn          bigint NOT NULL DEFAULT 0,
    tries         integer NOT NULL DEFAULT 0,
    waiting_since timestamptz,
    stuck_at      timestamptz,
    history       jsonb NOT NULL DEFAULT '[]',
    -- A digest of the bank's file, if the run books that file and not the sellers' balances.
    sent_digest   text,
    examined      bigint NOT NULL DEFAULT 0,  -- The accounts that it has read.
    -- No payout up to this account is planned.
    paid_to       text COLLATE "C" NOT NULL DEFAULT '',
    -- Up to it, all are as the bank's file.
    matched_to    text COLLATE "C" NOT NULL DEFAULT '',
    sent_file     text,  -- Null once it is loaded.
    loaded_to     text COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (id),
    UNIQUE (number)
);
CREATE INDEX due_payout_runs ON payout_runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX open_payout_runs ON payout_runs (number) WHERE state <> 'cleared';
CREATE INDEX payout_runs_by_age ON payout_runs (created_at, id);

CREATE TABLE payouts (
    id              text COLLATE "C" NOT NULL,
    run_id          text COLLATE "C" NOT NULL,
    account         text COLLATE "C" NOT NULL,
    state           text NOT NULL DEFAULT 'planned',
    amount          numeric(38,0) NOT NULL,
    floor           numeric(38,0) NOT NULL,  -- The account's overdraft, which is never paid out.
    opening         numeric(38,0) NOT NULL,
    after_seq       bigint NOT NULL,
    closing         numeric(38,0) NOT NULL,
    through_seq     bigint NOT NULL,
    reason          text,  -- Why it was skipped or returned.
    entry_id        text,
    return_request  text,
    left_the_bank   boolean,  -- Before it was returned.
    return_entry_id text,
    sent_amount     numeric(38,0),  -- What that file pays the account, if anything.
    PRIMARY KEY (id),
    CHECK (amount > 0::numeric),
    FOREIGN KEY (run_id) REFERENCES payout_runs(id),
    UNIQUE (run_id, account)
);
CREATE INDEX payouts_by_account ON payouts (account, through_seq);
-- A run may have a few of these among millions that are paid.
CREATE INDEX unpaid_payouts ON payouts (run_id, state, account) WHERE state = ANY
    (ARRAY['skipped', 'returned']);
CREATE INDEX unposted_payouts ON payouts (run_id, account) WHERE state = ANY (ARRAY['planned',
    'returning']);

-- The sandbox's provider. Nothing but the sandbox reads these.
CREATE TABLE sandbox_intents (
    id         text COLLATE "C" NOT NULL,
    payment_id text COLLATE "C" NOT NULL,
    document   json NOT NULL,
    -- The sandbox's provider lists its payments by date, and its events for 30 days.
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id)
);
CREATE INDEX sandbox_intents_by_age ON sandbox_intents (created_at);
CREATE INDEX sandbox_intents_by_payment ON sandbox_intents (payment_id);

CREATE TABLE sandbox_keys (
    key        text COLLATE "C" NOT NULL,
    request    bytea NOT NULL,
    status     smallint NOT NULL,
    body       bytea NOT NULL,
    asked      integer NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (key)
);

CREATE TABLE sandbox_events (
    number bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    body   text NOT NULL,
    PRIMARY KEY (number)
);

CREATE TABLE sandbox_transactions (
    id            text COLLATE "C" NOT NULL,
    category      text NOT NULL,
    source_id     text NOT NULL,
    intent_id     text NOT NULL,
    payment_id    text NOT NULL,
    refund_id     text,
    currency      text NOT NULL,
    gross         numeric(38,0) NOT NULL,
    fee           numeric(38,0) NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),
    settlement_id text COLLATE "C",
    settled_at    timestamptz,
    PRIMARY KEY (id)
);
CREATE INDEX sandbox_transactions_by_settlement ON sandbox_transactions (settlement_id);

-- A transfer's reports only ever add facts, and each entry follows from those. So their order does
-- not matter. It names its accounts, so a later setting changes none under way.
CREATE TABLE transfers (
    id                   text COLLATE "C" NOT NULL,
    direction            text NOT NULL,  -- internal, outward or inward.
    rail                 text,
    currency             text NOT NULL,
    amount               numeric(38,0) NOT NULL,
    charges              json NOT NULL,  -- By the account that takes each.
    -- An account of the ledger, or a number at `bank`.
    payer                text COLLATE "C" NOT NULL,
    payee                text COLLATE "C" NOT NULL,
    bank                 text,
    name                 text,  -- Of the customer at that bank.
    reference            text COLLATE "C",
    network_id           text COLLATE "C",  -- Of an inward one.
    returns              text,  -- The inward transfer that this one sends back.
    schedule_id          text,
    effective_at         timestamptz,  -- Null: when it is posted.
    suspense             text,
    settlement           text,
    unapplied            text,
    to_screen            boolean NOT NULL,
    refusal              text,  -- The code with which it failed, or could not be credited.
    reason               text,
    hand_out_at          timestamptz,  -- When it is next to be sent, or asked about.
    hand_out_as          text NOT NULL DEFAULT 'payment',  -- Or enquiry.
    enquiries            integer NOT NULL DEFAULT 0,
    collection           text,  -- The key of the request that last took it.
    collected_as         text,
    batch                text,
    sent_at              timestamptz,
    accepted             boolean NOT NULL DEFAULT false,
    outcome              text,  -- credited or rejected. The first stands.
    cycle                text,  -- That took the money from us.
    return_cycle         text,  -- That gave it back.
    entry_id             text,
    refund_id            text,
    settlement_id        text,
    return_id            text,
    departed_at          timestamptz,  -- When the entry was recorded that put it into suspense.
    cleared_at           timestamptz,  -- And the one that took it out.
    is_unapplied         boolean NOT NULL DEFAULT false,  -- An entry left its money in `unapplied`.
    state                text NOT NULL GENERATED ALWAYS AS ( CASE     WHEN entry_id IS NULL AND
        refusal IS NOT NULL AND direction <> 'inward' THEN 'failed'     WHEN entry_id IS
        NULL THEN 'created'     WHEN COALESCE(refusal, refund_id, return_id) IS NOT NULL THEN
        'returned'     WHEN direction <> 'outward' OR outcome = 'credited' THEN
        'completed'     WHEN sent_at IS NOT NULL THEN 'sent'     ELSE 'pending'
        END) STORED,
    created_at           timestamptz NOT NULL DEFAULT now(),
    created_by           text NOT NULL,
    due_at               timestamptz DEFAULT now(),
    claimed_until        timestamptz,
    turn                 bigint NOT NULL DEFAULT 0,
    tries                integer NOT NULL DEFAULT 0,
    waiting_since        timestamptz,
    stuck_at             timestamptz,
    history              jsonb NOT NULL DEFAULT '[]',
    cancelled_at         timestamptz,
    -- Days on which a scheduled one has been tried again.
    retries              integer NOT NULL DEFAULT 0,
    paid_amount          numeric(38,0),  -- What the network took, by its first settlement line.
    difference_id        text,  -- The entry for what that differs from `amount` by.
    difference_return_id text,  -- And the one that takes it back after a return.
    -- The whole refusal that stopped one of these, as JSON, from which its request is answered.
    refused_with         text,
    PRIMARY KEY (id),
    CHECK (amount > 0::numeric)
);
CREATE INDEX collected_transfers ON transfers (collection) WHERE collection IS NOT NULL;
CREATE INDEX due_transfers ON transfers (due_at) WHERE due_at IS NOT NULL;
CREATE UNIQUE INDEX inward_transfers ON transfers (rail, network_id) WHERE network_id IS NOT NULL;
CREATE INDEX transfers_by_age ON transfers (created_at, id);
CREATE INDEX transfers_by_payee ON transfers (payee, created_at, id);
CREATE INDEX transfers_by_payer ON transfers (payer, created_at, id);
CREATE INDEX transfers_by_reference ON transfers (reference) WHERE reference IS NOT NULL;
CREATE INDEX transfers_by_state ON transfers (state, created_at, id) WHERE state <>
    'completed';
CREATE INDEX transfers_in_flight ON transfers (suspense, cleared_at) WHERE departed_at IS NOT NULL;
CREATE INDEX transfers_to_hand_out ON transfers (rail, hand_out_at, created_at) WHERE hand_out_at IS
    NOT NULL;
CREATE INDEX unapplied_transfers ON transfers (created_at, id) WHERE is_unapplied;

CREATE TABLE schedules (
    id         text COLLATE "C" NOT NULL,
    state      text NOT NULL DEFAULT 'active',
    accounts   text[] COLLATE "C" NOT NULL,
    plan       json NOT NULL,
    due_on     date,  -- Of its present turn. Null: it has no more.
    try_on     date,  -- Later than that, while it is being tried again.
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX due_schedules ON schedules (try_on, id) WHERE try_on IS NOT NULL;
CREATE INDEX schedules_by_account ON schedules USING gin (accounts);
CREATE INDEX schedules_by_age ON schedules (created_at, id);

CREATE TABLE schedule_attempts (
    schedule_id text COLLATE "C" NOT NULL,
    number      integer NOT NULL,
    night       date NOT NULL,  -- The day whose end made it.
    due_on      date NOT NULL,
    tried_on    date NOT NULL,
    state       text NOT NULL DEFAULT 'planned',
    reason      text,
    entry_id    text,
    transfer_id text,
    PRIMARY KEY (schedule_id, number),
    FOREIGN KEY (schedule_id) REFERENCES schedules(id)
);
CREATE UNIQUE INDEX planned_attempts ON schedule_attempts (schedule_id) WHERE state =
    'planned';

-- The end of each day. Its settings and its cut are fixed first, so a repeat does just the same.
CREATE TABLE nights (
    id            text COLLATE "C" NOT NULL,  -- The day, in ISO 8601.
    step          text NOT NULL DEFAULT 'cut',
    settings      json,
    cut           bigint[],  -- By shard, the last record that counts.
    cut_at        timestamptz,
    shard         integer NOT NULL DEFAULT 0,
    passed        text NOT NULL DEFAULT '',  -- The last account that its step has dealt with.
    totals        json NOT NULL DEFAULT '{}'::json,  -- By product.
    entry_id      text,
    made          integer NOT NULL DEFAULT 0,  -- Scheduled entries and transfers.
    refused       integer NOT NULL DEFAULT 0,
    findings      text[] NOT NULL DEFAULT '{}',
    finished_at   timestamptz,
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    due_at        timestamptz DEFAULT now(),
    claimed_until timestamptz,
    turn          bigint NOT NULL DEFAULT 0,
    tries         integer NOT NULL DEFAULT 0,
    waiting_since timestamptz,
    stuck_at      timestamptz,
    history       jsonb NOT NULL DEFAULT '[]',
    done          bigint NOT NULL DEFAULT 0,  -- The accounts or records of its step.
    PRIMARY KEY (id)
);

-- Each customer's account, as the last night left it. No index covers a column that nights change.
CREATE TABLE deposits (
    account text COLLATE "C" NOT NULL,
    product text NOT NULL,
    shard   smallint NOT NULL,
    day     date NOT NULL,
    closing numeric(60,0) NOT NULL,
    moved   numeric(61,0) NOT NULL,  -- Its debits plus its credits, ever, by the day's end.
    closed  boolean NOT NULL,
    accrued numeric(90,0) NOT NULL,  -- Ever, in exact parts of a minor unit: see interest.py.
    earned  numeric(60,0) NOT NULL,  -- The whole minor units that this night added.
    due     numeric(60,0) NOT NULL,  -- To be paid this night.
    paid    numeric(60,0) NOT NULL DEFAULT 0,  -- Ever.
    paid_on date,
    -- Whole minor units that a closure has booked for days which the nights have yet to accrue.
    ahead   numeric(60,0) NOT NULL DEFAULT 0,
    PRIMARY KEY (account)
) WITH (fillfactor=45);

-- Their lines are the journal's, between two fixed records.
CREATE TABLE issued_statements (
    account     text COLLATE "C" NOT NULL,
    through     date NOT NULL,
    first_day   date NOT NULL,
    opening     numeric(60,0) NOT NULL,
    closing     numeric(60,0) NOT NULL,
    after_seq   bigint NOT NULL,
    through_seq bigint NOT NULL,
    issued_at   timestamptz NOT NULL DEFAULT now(),
    -- On the statement of a closed and empty account: its debits plus its credits, ever.
    final_moved numeric(61,0),
    PRIMARY KEY (account, through)
);

-- The sandbox's network. Nothing but the sandbox reads this.
CREATE TABLE sandbox_rail_payments (
    rail         text NOT NULL,
    id           text COLLATE "C" NOT NULL,
    amount       numeric(38,0) NOT NULL,
    fate         text NOT NULL,
    inward       json,
    receipts     integer NOT NULL DEFAULT 0,  -- It pays an id once, however often it comes.
    cycle        text,
    settled_at   timestamptz,
    return_cycle text,
    returned_at  timestamptz,
    to_tell      integer NOT NULL DEFAULT 0,
    PRIMARY KEY (rail, id)
);
CREATE INDEX sandbox_rail_news ON sandbox_rail_payments (rail) WHERE to_tell > 0;

-- Every server looks here for an operator's word that a jump of the clock was real.
CREATE TABLE clock (
    only_row     boolean NOT NULL DEFAULT true,
    confirmed_at timestamptz,  -- What the database's clock read when it was last confirmed.
    PRIMARY KEY (only_row),
    CHECK (only_row)
);

-- Make due at once whatever a clock that was ahead has put off: steps that were to be tried or
-- tried again, transfers for the gateway, and webhooks. A step that asked for a wait keeps it.
CREATE FUNCTION bring_back_retries() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    work regclass;
BEGIN
    FOR work IN
        SELECT attrelid FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE attname = 'waiting_since' AND relname <> 'steps' AND relkind = 'r'
          AND relnamespace = current_schema()::regnamespace
    LOOP
        EXECUTE format($update$
            UPDATE %s SET due_at = now(), claimed_until = NULL, waiting_since = NULL, turn = turn + 1
            WHERE due_at > now() + interval '10 minutes' AND isfinite(due_at)
              AND (tries > 0 OR due_at <= coalesce((history -> -1 ->> 'at')::timestamptz, due_at))
        $update$, work);
    END LOOP;
    UPDATE transfers SET hand_out_at = now() WHERE hand_out_at > now() + interval '1 day';
    UPDATE deliveries SET due_at = now()
    WHERE state = 'pending' AND due_at > now() + interval '1 day';
END $$;

-- Settlements of ids that no transfer has. After a restore, the transfer may be ordered again.
CREATE TABLE early_settlements (
    rail         text NOT NULL,
    id           text COLLATE "C" NOT NULL,
    amount       numeric(38,0),  -- Null: a gross rail settled it by its status.
    cycle        text NOT NULL,
    return_cycle text,
    PRIMARY KEY (rail, id)
);

-- The principals that collect from each rail. Only they can know that its network rejected a payment.
CREATE TABLE gateways (
    rail      text NOT NULL,
    principal text NOT NULL,
    PRIMARY KEY (rail, principal)
);

-- How far each consumer group has read. Kafka forgets the offsets of a group that has been idle,
-- and without this copy such a group would pass for a new one, which has missed nothing.
CREATE TABLE consumer_offsets (
    principal      text NOT NULL,
    consumer_group text NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    partition      integer NOT NULL,
    next_offset    bigint NOT NULL,
    PRIMARY KEY (principal, consumer_group, topic, partition)
);

-- Closing a customer's account. Each round stores its entries before it posts them.
CREATE TABLE closures (
    id            text COLLATE "C" NOT NULL,
    account       text COLLATE "C" NOT NULL,
    payee         text COLLATE "C" NOT NULL,  -- Takes what is left.
    currency      text NOT NULL,
    ruling_seq    bigint,  -- Of the journal's record, if it needed approval.
    step          text NOT NULL DEFAULT 'wait',
    round         integer NOT NULL DEFAULT 0,  -- Money that arrives meanwhile calls for another.
    plan          json,  -- Of that round.
    interest      numeric(60,0) NOT NULL DEFAULT 0,  -- Before tax.
    withheld      numeric(60,0) NOT NULL DEFAULT 0,
    moved         numeric(60,0) NOT NULL DEFAULT 0,
    entry_ids     text[] NOT NULL DEFAULT '{}',
    refusal       text,  -- The code with which it stopped.
    reason        text,
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    due_at        timestamptz DEFAULT now(),
    claimed_until timestamptz,
    turn          bigint NOT NULL DEFAULT 0,
    tries         integer NOT NULL DEFAULT 0,
    waiting_since timestamptz,
    stuck_at      timestamptz,
    history       jsonb NOT NULL DEFAULT '[]',
    refused_with  text,
    PRIMARY KEY (id)
);
CREATE INDEX approved_closures ON closures (ruling_seq) WHERE ruling_seq IS NOT NULL;
CREATE INDEX closures_by_account ON closures (account, created_at);
CREATE UNIQUE INDEX closures_under_way ON closures (account) WHERE step <> 'done';
CREATE INDEX due_closures ON closures (due_at) WHERE due_at IS NOT NULL;

-- How far each provider's events have been read.
CREATE TABLE provider_positions (
    provider      text NOT NULL,
    read_to       timestamptz NOT NULL,  -- By the provider's clock.
    started_at    timestamptz NOT NULL,  -- Of the last complete reading, by our clock.
    finished_at   timestamptz NOT NULL,
    first_read_at timestamptz NOT NULL DEFAULT now(),
    sweep_subject text,
    sweep_after   text,
    PRIMARY KEY (provider)
);

-- Payments and refunds that a provider has under an id of ours, and that no row here pointed to
-- when they were seen. Either their answer was still on its way, or a restore lost their rows.
CREATE TABLE sightings (
    provider       text NOT NULL,
    provider_id    text COLLATE "C" NOT NULL,
    our_id         text COLLATE "C" NOT NULL,
    charge_id      text COLLATE "C" NOT NULL,  -- For a payment, it is provider_id.
    status         text NOT NULL,
    currency       text NOT NULL,
    amount         numeric(38,0) NOT NULL,
    fee            numeric(38,0),
    payment_method text,
    terms          text,
    made_at        timestamptz NOT NULL,
    seen_at        timestamptz NOT NULL DEFAULT now(),
    is_in_doubt    boolean NOT NULL DEFAULT false,
    claimed_by     text COLLATE "C",  -- The id that comes from that key.
    is_dismissed   boolean NOT NULL DEFAULT false,
    ruling_seq     bigint NOT NULL DEFAULT 0,  -- Of the last ruling on it.
    PRIMARY KEY (provider, provider_id),
    UNIQUE (claimed_by)
);
CREATE INDEX doubtful_sightings ON sightings (amount) WHERE is_in_doubt;
CREATE INDEX sightings_by_our_id ON sightings (our_id);

CREATE TABLE sandbox_event_log (
    number     bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    id         text COLLATE "C" NOT NULL,
    type       text NOT NULL,
    created_at timestamptz NOT NULL,
    body       text NOT NULL,
    PRIMARY KEY (number),
    UNIQUE (id)
);
CREATE INDEX sandbox_event_log_by_age ON sandbox_event_log (created_at);

-- The public signing key that servers have found in the vault at each start, whenever it was new.
-- A vault that does not list the latest of these is not this ledger's.
CREATE TABLE signing_keys (
    number   integer NOT NULL,
    key      text NOT NULL,
    noted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (number)
);

-- The latest run of each close, checklist and export, so that any server can show or resume it.
CREATE TABLE long_requests (
    name       text COLLATE "C" NOT NULL,
    run        text NOT NULL,
    renewed_at timestamptz NOT NULL DEFAULT now(),
    progress   bytea NOT NULL,
    position   bytea,  -- From which the next run goes on, if this one is cut short.
    outcome    bytea,  -- Null until it ends.
    PRIMARY KEY (name)
);

-- A bank's file that is too large for one request. It comes in parts, and a run then loads it.
CREATE TABLE sent_files (
    id       text COLLATE "C" NOT NULL,
    lines    bigint NOT NULL DEFAULT 0,
    checksum numeric NOT NULL DEFAULT 0,  -- The sum of its lines' hashes.
    is_whole boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id)
);

CREATE TABLE sent_lines (
    file    text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    amount  numeric(38,0) NOT NULL,
    PRIMARY KEY (file, account)
);

-- =================================================================================================
-- The schema bahi_0: one shard. Each shard has a schema like it.
-- =================================================================================================

-- The migrations that have been applied.
CREATE TABLE migrations (
    number     integer NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (number)
);

-- The end of the journal. Its row lock is the only lock that a writer takes.
CREATE TABLE head (
    only_row        boolean NOT NULL DEFAULT true,
    seq             bigint NOT NULL,  -- Of the last record.
    created_at      timestamptz NOT NULL,  -- Of the last commit.
    turn            bigint NOT NULL,  -- Counts commits, even those that add no record.
    ledger          uuid,  -- Whose shard this is.
    -- In that ledger. 0 stops writes while one is added.
    shards          integer NOT NULL DEFAULT 0,
    closed_through  date,
    closing_through date,
    policy          text,  -- What needs four eyes, joined by commas.
    range_size      bigint NOT NULL,  -- Records in each new partition.
    -- The last record that was made while the head was in the future. Up to it, a record's
    -- `created_at` may not be the time at which it was made.
    ahead_through   bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (only_row),
    CHECK (only_row),
    CHECK (range_size > 0)
) WITH (fillfactor=10);
CREATE CONSTRAINT TRIGGER complete AFTER UPDATE OF seq ON head DEFERRABLE INITIALLY DEFERRED FOR
    EACH ROW WHEN (new.seq <> old.seq) EXECUTE FUNCTION guard_head();
CREATE TRIGGER in_turn BEFORE UPDATE OF seq, created_at, turn ON head FOR EACH ROW EXECUTE FUNCTION
    take_turn();
CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON head FOR EACH STATEMENT EXECUTE FUNCTION
    refuse_rewrite();

CREATE TABLE currencies (
    code  text COLLATE "C" NOT NULL,
    scale smallint NOT NULL,
    PRIMARY KEY (code),
    CHECK (scale >= 0 AND scale <= 18)
);

-- No index covers a column that entries change, so every such update stays on its page.
CREATE TABLE accounts (
    id                integer NOT NULL,
    shard             smallint NOT NULL,  -- If not this one, the row is a bucket.
    opened_seq        bigint NOT NULL,
    created_at        timestamptz NOT NULL,
    version           bigint NOT NULL DEFAULT 0,
    last_seq          bigint NOT NULL DEFAULT 0,
    last_late_seq     bigint NOT NULL DEFAULT 0,
    last_effective_at timestamptz,
    debits            numeric(60,0) NOT NULL DEFAULT 0,  -- Only clearing accounts pass 38.
    credits           numeric(60,0) NOT NULL DEFAULT 0,
    pending_debits    numeric(60,0) NOT NULL DEFAULT 0,
    pending_credits   numeric(60,0) NOT NULL DEFAULT 0,
    tallies           json,
    name              text COLLATE "C" NOT NULL,
    type              text NOT NULL,
    currency          text COLLATE "C" NOT NULL,
    owner             text COLLATE "C" NOT NULL,
    shared            boolean NOT NULL,
    clearing          boolean NOT NULL,
    fx                boolean NOT NULL,
    overdraft_limit   numeric(38,0),
    ceiling           numeric(38,0),
    status            text NOT NULL,
    quarantined       boolean NOT NULL DEFAULT false,
    clears_within     integer,  -- Seconds.
    limits            json,
    metadata          json,
    -- The one owner that may post to an account, such as a bank's interest to its `payable`.
    managed_by        text,
    PRIMARY KEY (id),
    FOREIGN KEY (currency) REFERENCES currencies(code),
    UNIQUE (name)
) WITH (fillfactor=70);
CREATE INDEX clearing_accounts ON accounts (name) WHERE clearing;
CREATE INDEX fx_accounts ON accounts (name) WHERE fx;
CREATE TRIGGER cached BEFORE DELETE OR UPDATE ON accounts FOR EACH STATEMENT EXECUTE FUNCTION
    spoil_caches();
CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON accounts FOR EACH STATEMENT EXECUTE FUNCTION
    refuse_rewrite();

-- In this order: up to `capture` they have postings, and from `capture` on, reservations.
CREATE TYPE entry_type AS ENUM (
    'entry', 'adjustment', 'reversal', 'refund', 'capture', 'hold', 'amendment', 'void', 'expiry'
);

CREATE TABLE entries (
    seq            bigint NOT NULL,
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
    origin         text COLLATE "C",  -- The id of another shard's entry, of which this is a part.
    PRIMARY KEY (seq)
) PARTITION BY RANGE (seq);
CREATE INDEX entries_by_kind ON entries (kind, seq) WHERE kind IS NOT NULL;
CREATE INDEX entries_by_reference ON entries (reference) WHERE reference IS NOT NULL;
CREATE INDEX entries_by_target ON entries (target_id) WHERE target_id IS NOT NULL;
CREATE INDEX entries_by_time ON entries (effective_at);
CREATE INDEX forced_entries ON entries (seq) WHERE forced;
-- It costs next to nothing, even if an admin's key does all the posting.
CREATE INDEX operators_entries ON entries USING brin (seq) WITH (pages_per_range='16',
    autosummarize='on') WHERE by_operator;
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON entries FOR EACH STATEMENT EXECUTE
    FUNCTION refuse_rewrite();
CREATE TRIGGER guard AFTER INSERT ON entries REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    EXECUTE FUNCTION guard_entries();

-- A posting is in its account's currency: it has no column in which to name another.
-- The widest columns come first, so that no row is padded.
CREATE TABLE postings (
    seq           bigint NOT NULL,
    effective_at  timestamptz NOT NULL,
    version       bigint NOT NULL,
    account_id    integer NOT NULL,
    leg           smallint NOT NULL,
    amount        numeric(38,0) NOT NULL,  -- Debits are positive, credits negative.
    balance_after numeric(38,0)  -- On the normal side; null for a shared account.
) PARTITION BY RANGE (seq);
CREATE INDEX postings_by_account ON postings (account_id, effective_at, seq);
-- Without `leg`, an entry's postings share one index tuple, which halves the index.
CREATE INDEX postings_by_entry ON postings (seq) WITH (fillfactor='100');
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON postings FOR EACH STATEMENT
    EXECUTE FUNCTION refuse_rewrite();
CREATE TRIGGER guard AFTER INSERT ON postings REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    EXECUTE FUNCTION guard_postings();

-- What holds make pending, and what their later entries release.
CREATE TABLE reservations (
    seq           bigint NOT NULL,
    version       bigint NOT NULL,
    account_id    integer NOT NULL,
    leg           smallint NOT NULL,
    released      boolean NOT NULL,
    amount        numeric(38,0) NOT NULL,
    balance_after numeric(38,0)
) PARTITION BY RANGE (seq);
CREATE INDEX reservations_by_account ON reservations (account_id, seq);
CREATE INDEX reservations_by_entry ON reservations (seq);
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON reservations FOR EACH STATEMENT
    EXECUTE FUNCTION refuse_rewrite();
CREATE TRIGGER guard AFTER INSERT ON reservations REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    EXECUTE FUNCTION guard_reservations();

-- The partitions of the three tables above.
CREATE TABLE ranges (
    first_seq bigint NOT NULL,
    last_seq  bigint NOT NULL,
    PRIMARY KEY (first_seq)
);

-- Records that move no money. `subject` is what changed, as the change left it.
CREATE TABLE changes (
    seq         bigint NOT NULL,
    created_at  timestamptz NOT NULL,
    account_id  integer,
    type        text NOT NULL,
    by_operator boolean NOT NULL DEFAULT false,
    principal   text NOT NULL,
    approver    text,
    key         text COLLATE "C",
    fingerprint bytea,
    subject     json NOT NULL,
    origin      text COLLATE "C",  -- The record of another shard that this mirrors.
    PRIMARY KEY (seq)
);
CREATE INDEX changes_by_account ON changes (account_id, seq);
-- Operators' settings and rulings, which are all on the first shard.
CREATE INDEX instructions ON changes ((subject ->> 'action'), seq) WHERE type =
    'instruction.given';
CREATE INDEX period_changes ON changes (seq) WHERE type ~~ 'period.%';
CREATE INDEX proposals ON changes (seq) WHERE type = 'proposal.made';
-- The notices that hold the hash of each period's signed close.
CREATE INDEX signed_closes ON changes (seq) WHERE type = 'notice.given' AND starts_with(key,
    'bahi:close:');
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON changes FOR EACH STATEMENT EXECUTE
    FUNCTION refuse_rewrite();
CREATE TRIGGER guard AFTER INSERT ON changes REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    EXECUTE FUNCTION guard_changes();

-- The proposals that may be undecided. A decision can be on any shard, and clears its row after.
CREATE TABLE open_proposals (
    seq bigint NOT NULL,
    PRIMARY KEY (seq)
);

-- The record that holds each version of the chart.
CREATE TABLE charts (
    version integer NOT NULL,
    seq     bigint NOT NULL,
    PRIMARY KEY (version)
);

-- 120 bits of a key's SHA-256, because this table grows for ever and a key may be 255 bytes.
-- With its length, that fills two words.
CREATE FUNCTION key_digest(key text) RETURNS bytea STABLE STRICT PARALLEL SAFE
RETURN substr(sha256(convert_to(key, 'UTF8')), 1, 15);

CREATE TABLE idempotency_keys (
    digest bytea NOT NULL,
    seq    bigint NOT NULL,
    PRIMARY KEY (digest)
);

CREATE TABLE refusals (
    id          bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    created_at  timestamptz NOT NULL,
    key         text COLLATE "C" NOT NULL,
    fingerprint bytea NOT NULL,
    code        text NOT NULL,
    detail      text NOT NULL,
    principal   text NOT NULL,
    movement    json,
    redrives    text COLLATE "C",
    -- A refusal's account, field and amounts, which its replay repeats. Earlier refusals have none.
    facts       json,
    PRIMARY KEY (id),
    UNIQUE (key)
);

-- What can happen to an entry only once.
CREATE TABLE links (
    target_id  text COLLATE "C" NOT NULL,
    relation   text NOT NULL,  -- reversal, ending or forced capture.
    seq        bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (target_id, relation)
);
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON links FOR EACH STATEMENT EXECUTE
    FUNCTION refuse_rewrite();

CREATE TABLE holds (
    seq        bigint NOT NULL,
    id         text COLLATE "C" NOT NULL,
    status     text NOT NULL,
    expires_at timestamptz,
    authorised json NOT NULL,  -- [[account, amount, currency], ...]
    captured   json NOT NULL,
    ended_by   text COLLATE "C",
    forced     boolean NOT NULL,
    PRIMARY KEY (seq)
);
CREATE INDEX holds_by_deadline ON holds (expires_at) WHERE status = 'pending';

CREATE TABLE open_holds (
    account_id integer NOT NULL,
    seq        bigint NOT NULL,
    PRIMARY KEY (account_id, seq)
);

CREATE TABLE refund_totals (
    seq      bigint NOT NULL,
    refunded json NOT NULL,
    PRIMARY KEY (seq)
);

-- How far each piece of background work has read the journal.
CREATE TABLE followers (
    name text COLLATE "C" NOT NULL,
    seq  bigint NOT NULL,
    PRIMARY KEY (name)
);

-- Which server does each job.
CREATE TABLE leases (
    job        text COLLATE "C" NOT NULL,
    holder     text NOT NULL,
    renewed_at timestamptz NOT NULL,
    until      timestamptz NOT NULL,
    PRIMARY KEY (job)
) WITH (fillfactor=10);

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
    debits     numeric(60,0) NOT NULL,
    credits    numeric(60,0) NOT NULL,
    PRIMARY KEY (account_id, level, until_at, until_seq)
) WITH (fillfactor=80);

CREATE TABLE metadata_keys (
    name text COLLATE "C" NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE metadata_index (
    name   text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,  -- key_digest of the value.
    seq    bigint NOT NULL,
    PRIMARY KEY (name, digest, seq)
);

CREATE FUNCTION refuse(problem text, seq bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = format('record %s: %s', seq, problem);
END $$;

CREATE FUNCTION refuse_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation
        USING MESSAGE = format('%s is not allowed on %s', TG_OP, TG_TABLE_NAME);
END $$;

CREATE FUNCTION take_turn() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF NEW.turn <> OLD.turn + 1 THEN
        RAISE serialization_failure USING MESSAGE = 'another writer has advanced the head';
    END IF;
    IF NEW.seq < OLD.seq OR NEW.created_at < OLD.created_at
        OR (NEW.seq > OLD.seq AND NEW.created_at = OLD.created_at)
    THEN
        PERFORM refuse('the head only moves forward', NEW.seq);
    END IF;
    RETURN NEW;
END $$;

-- When each day that was closed ended, in the ledger's zone. The server says so, because
-- PostgreSQL has time zones of its own, and the two guards must never disagree.
CREATE TABLE day_ends (
    day     date NOT NULL,
    ends_at timestamptz NOT NULL,
    PRIMARY KEY (day),
    CHECK (((ends_at AT TIME ZONE 'UTC') - (day + 1)::timestamp without time zone) >=
        '-16:00:00'::interval AND ((ends_at AT TIME ZONE 'UTC') - (day + 1)::timestamp without
        time zone) <= '16:00:00'::interval)
);

CREATE FUNCTION closed_through_at(record bigint) RETURNS date
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN (
        SELECT subject ->> 'closed_through' FROM changes
        WHERE type LIKE 'period.%' AND seq <= record ORDER BY seq DESC LIMIT 1);
END $$;

-- Each entry is judged by the periods at its own place: a commit may hold a close or a reopening.
-- A part was admitted by its home. A day that is not listed ends as early as it could in any zone.
CREATE FUNCTION guard_periods(after bigint, through bigint, earliest timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    stretch_end bigint;
    closed date;
    first_open timestamptz;
    wrong bigint;
BEGIN
    WHILE after < through LOOP
        closed := closed_through_at(after);
        SELECT ends_at INTO first_open FROM day_ends WHERE day = closed;
        first_open := coalesce(first_open, (closed + 1 - interval '16 hours') AT TIME ZONE 'UTC');
        SELECT coalesce(min(seq), through) INTO stretch_end FROM changes
        WHERE type LIKE 'period.%' AND seq > after AND seq <= through;

        IF earliest < first_open THEN
            SELECT min(seq) FILTER (WHERE effective_at < first_open AND origin IS NULL) INTO wrong
            FROM entries WHERE seq > after AND seq <= stretch_end;
        END IF;
        IF wrong IS NOT NULL THEN
            PERFORM refuse(format('the books are closed through %s', closed), wrong);
        END IF;
        after := stretch_end;
    END LOOP;
END $$;

-- It only asks what is missing, so a forger gains nothing by having it run early.
CREATE FUNCTION guard_head() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    after bigint := OLD.seq;
    through bigint := NEW.seq;
    stamped timestamptz := NEW.created_at;
    present bigint;
    any_pending boolean;
    earliest timestamptz;
    wrong bigint;
BEGIN
    SELECT count(*), bool_or(type > 'capture'), min(effective_at) INTO present, any_pending, earliest
    FROM (
        SELECT seq, created_at, type, effective_at FROM entries
        UNION ALL SELECT seq, created_at, NULL, NULL FROM changes
    ) AS journal
    WHERE seq > after AND seq <= through AND created_at = stamped;
    IF present <> through - after THEN
        PERFORM refuse('the journal has no gaps, and a record has the time of its head', through);
    END IF;

    -- Only a past day closes, so a commit in which nothing is back-dated asks no more.
    IF earliest < stamped THEN
        PERFORM guard_periods(after, through, earliest);
    END IF;

    SELECT seq INTO wrong FROM entries
    WHERE seq > after AND seq <= through AND type <= 'capture' AND origin IS NULL
    EXCEPT SELECT seq FROM postings WHERE seq > after AND seq <= through;
    IF FOUND THEN
        PERFORM refuse('an entry has postings', wrong);
    END IF;

    IF any_pending THEN
        SELECT seq INTO wrong FROM entries
        WHERE seq > after AND seq <= through AND type IN ('hold', 'void', 'expiry')
        EXCEPT SELECT seq FROM reservations WHERE seq > after AND seq <= through;
        IF FOUND THEN
            PERFORM refuse('a hold, void or expiry has reservations', wrong);
        END IF;
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION claim_keys(keys text[], seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO idempotency_keys
    SELECT key_digest(key), seq FROM (SELECT unnest(keys), unnest(seqs)) AS new (key, seq)
    WHERE key IS NOT NULL;
END $$;

-- As the owner, because the serving role may not write keys and links in any other way.
CREATE FUNCTION guard_entries() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    low bigint;
    high bigint;
    seqs bigint[];
    keys text[];
    all_plain boolean;
    targets text[];
    relations text[];
    times timestamptz[];
BEGIN
    SELECT min(seq), max(seq), array_agg(seq), array_agg(key),
        bool_and(type = 'entry' AND ending IS NULL AND redrives IS NULL)
    INTO low, high, seqs, keys, all_plain FROM added;
    IF low IS NULL THEN
        RETURN NULL;
    END IF;

    -- With `+ 0`, the index is searched once for the range, and not once for each entry.
    PERFORM FROM head WHERE low >= 1 AND seq >= high AND NOT EXISTS (
        SELECT FROM changes WHERE seq BETWEEN low AND high AND seq + 0 = ANY (seqs));
    IF NOT FOUND THEN
        PERFORM refuse('an entry takes the next place in the journal', high);
    END IF;

    INSERT INTO idempotency_keys
    SELECT key_digest(key), seq FROM (SELECT unnest(keys), unnest(seqs)) AS new (key, seq)
    WHERE key IS NOT NULL;
    IF all_plain THEN
        RETURN NULL;
    END IF;

    -- A redrive claims the refused key too, so that at most one attempt posts.
    SELECT array_agg(redrives), array_agg(seq) INTO keys, seqs FROM added;
    PERFORM claim_keys(keys, seqs);

    SELECT array_agg(target_id), array_agg(relation), array_agg(seq), array_agg(created_at)
    INTO targets, relations, seqs, times
    FROM added, LATERAL (VALUES
        ('reversal', type = 'reversal'),
        ('ending', type IN ('void', 'expiry') OR ending IS NOT NULL),
        ('forced capture', type = 'capture' AND forced)
    ) AS once (relation, applies)
    WHERE applies AND origin IS NULL;
    INSERT INTO links SELECT unnest(targets), unnest(relations), unnest(seqs), unnest(times);
    RETURN NULL;
END $$;

CREATE FUNCTION guard_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    low bigint;
    high bigint;
    seqs bigint[];
    keys text[];
BEGIN
    SELECT min(seq), max(seq), array_agg(seq), array_agg(key) INTO low, high, seqs, keys FROM added;
    IF low < 1 OR high > (SELECT seq FROM head)
        OR EXISTS (SELECT FROM entries WHERE seq = ANY (seqs))
    THEN
        PERFORM refuse('a change takes the next place in the journal', high);
    END IF;
    PERFORM claim_keys(keys, seqs);
    RETURN NULL;
END $$;

CREATE FUNCTION guard_postings() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    ids integer[];
    seqs bigint[];
    times timestamptz[];
    entry_seqs bigint[];
    entry_times timestamptz[];
    are_balanced boolean;
    is_one_currency boolean;
    currency_of jsonb;
    wrong record;
BEGIN
    -- A NaN makes the sum NaN, which is not 0 either.
    SELECT array_agg(seq), array_agg(effective_at), bool_and(is_balanced),
        (SELECT array_agg(DISTINCT account_id) FROM added)
    INTO seqs, times, are_balanced, ids
    FROM (
        SELECT seq, effective_at, sum(amount) = 0 AND bool_and(amount <> 0) AS is_balanced
        FROM added GROUP BY seq, effective_at ORDER BY seq
    ) AS by_entry;

    SELECT array_agg(seq), array_agg(effective_at), (
        SELECT count(*) = cardinality(ids) AND min(currency) = max(currency)
        FROM accounts WHERE id = ANY (ids))
    INTO entry_seqs, entry_times, is_one_currency
    FROM entries
    WHERE seq BETWEEN seqs[1] AND seqs[cardinality(seqs)]
      AND xmin = pg_current_xact_id()::xid AND type <= 'capture';

    -- The lists are the same, unless something is wrong or an entry has no postings here.
    IF (seqs = entry_seqs AND times = entry_times) IS NOT TRUE THEN
        SELECT unnest(seqs) AS seq, unnest(times) INTO wrong
        EXCEPT SELECT unnest(entry_seqs), unnest(entry_times);
        IF FOUND THEN
            PERFORM refuse('postings come with their entry, and have its effective time', wrong.seq);
        END IF;
    END IF;
    IF are_balanced AND is_one_currency THEN
        RETURN NULL;
    END IF;

    SELECT jsonb_object_agg(id, currency) INTO currency_of FROM accounts WHERE id = ANY (ids);
    SELECT seq, currency INTO wrong
    FROM (SELECT seq, amount, currency_of ->> account_id::text AS currency FROM added) AS lines
    GROUP BY seq, currency
    HAVING sum(amount) <> 0 OR bool_or(amount = 0) OR currency IS NULL;
    IF FOUND AND wrong.currency IS NULL THEN
        PERFORM refuse('a posting has an account', wrong.seq);
    ELSIF FOUND THEN
        PERFORM refuse('postings sum to 0 in each currency, and none is 0', wrong.seq);
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION guard_reservations() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    ids integer[];
    seqs bigint[];
    currency_of jsonb;
    wrong bigint;
BEGIN
    SELECT array_agg(DISTINCT seq), array_agg(DISTINCT account_id) INTO seqs, ids FROM added;
    SELECT unnest(seqs) INTO wrong
    EXCEPT
    SELECT seq FROM entries
    WHERE seq = ANY (seqs) AND xmin = pg_current_xact_id()::xid AND type >= 'capture';
    IF FOUND THEN
        PERFORM refuse('reservations come with their entry', wrong);
    END IF;

    SELECT jsonb_object_agg(id, currency) INTO currency_of FROM accounts WHERE id = ANY (ids);
    SELECT seq INTO wrong
    FROM (SELECT *, currency_of ->> account_id::text AS currency FROM added) AS lines
    GROUP BY seq, currency
    HAVING sum(CASE WHEN released THEN -amount ELSE amount END) <> 0
        OR bool_or(amount = 0) OR currency IS NULL;
    IF FOUND THEN
        PERFORM refuse('reservations have accounts, and sum to 0 in each currency', wrong);
    END IF;
    RETURN NULL;
END $$;

-- A prefix matches whole segments. Written as a range, so that an index on the name serves it.
CREATE FUNCTION is_under(name text, prefix text) RETURNS boolean IMMUTABLE PARALLEL SAFE
RETURN name COLLATE "C" >= prefix AND name COLLATE "C" < prefix || ';'
    AND (name = prefix OR starts_with(name, prefix || ':'));

-- Whether an API key with these prefixes reaches an account. With none, it reaches all.
CREATE FUNCTION is_reached(name text, prefixes text[]) RETURNS boolean IMMUTABLE PARALLEL SAFE
RETURN cardinality(prefixes) = 0
    OR name || ':' ^@ ANY (string_to_array(array_to_string(prefixes, ': ') || ':', ' '));

CREATE FUNCTION recorded_at(record bigint) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT created_at FROM entries WHERE seq = record),
        (SELECT created_at FROM changes WHERE seq = record),
        (SELECT created_at FROM pruned_commits
         WHERE first_seq <= record AND record <= (SELECT through FROM pruned)
         ORDER BY first_seq DESC LIMIT 1));
END $$;

-- The last record that was made before a time. `created_at` never falls, so it needs no index.
CREATE FUNCTION seq_before(instant timestamptz) RETURNS bigint LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    low bigint := 0;
    high bigint;
    middle bigint;
BEGIN
    SELECT seq INTO high FROM head;
    IF instant > (SELECT created_at FROM head) THEN
        RETURN high;
    END IF;
    WHILE low < high LOOP
        middle := (low + high + 1) / 2;
        IF recorded_at(middle) < instant THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END $$;

-- The totals of an account's postings in one stretch of its statement, counting those effective
-- before `before`, and recorded after `gone` and up to `through`. Anchors that lie wholly inside
-- those bounds are taken whole, and the level below is asked about the rest.
CREATE FUNCTION stretch_totals(
    account integer, depth integer,
    from_at timestamptz, from_seq bigint, to_at timestamptz, to_seq bigint,
    before timestamptz, gone bigint, through bigint,
    OUT debits numeric, OUT credits numeric
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    anchor anchors;
    part record;
BEGIN
    IF depth < 0 THEN
        -- "+ 0": in a ledger of few accounts, the planner would take the range of seq for narrower.
        SELECT coalesce(sum(amount) FILTER (WHERE amount > 0), 0),
               coalesce(-sum(amount) FILTER (WHERE amount < 0), 0)
        INTO debits, credits
        FROM postings
        WHERE account_id = account
          AND (effective_at, seq) > (from_at, from_seq) AND (effective_at, seq) <= (to_at, to_seq)
          AND effective_at < before AND seq + 0 > gone AND seq + 0 <= through;
        RETURN;
    END IF;

    debits := 0;
    credits := 0;
    FOR anchor IN
        SELECT * FROM anchors
        WHERE account_id = account AND level = depth
          AND (until_at, until_seq) > (from_at, from_seq)
          AND (until_at, until_seq) <= (to_at, to_seq)
        ORDER BY until_at, until_seq
    LOOP
        IF anchor.until_at < before AND anchor.min_seq > gone AND anchor.max_seq <= through THEN
            debits := debits + anchor.debits;
            credits := credits + anchor.credits;
        ELSIF anchor.max_seq > gone AND anchor.min_seq <= through THEN
            part := stretch_totals(
                account, depth - 1, from_at, from_seq, anchor.until_at, anchor.until_seq,
                before, gone, through);
            debits := debits + part.debits;
            credits := credits + part.credits;
        END IF;
        from_at := anchor.until_at;
        from_seq := anchor.until_seq;
        EXIT WHEN from_at >= before;
    END LOOP;

    -- The end of the statement, which this level does not cover yet.
    IF from_at < before AND (from_at, from_seq) < (to_at, to_seq) THEN
        part := stretch_totals(
            account, depth - 1, from_at, from_seq, to_at, to_seq, before, gone, through);
        debits := debits + part.debits;
        credits := credits + part.credits;
    END IF;
END $$;

-- What the functions below need of an account. On Citus, its whole row has another type.
CREATE TYPE account_state AS (
    id integer, debits numeric, credits numeric,
    last_seq bigint, last_late_seq bigint, last_effective_at timestamptz
);

CREATE VIEW accounts_with_state AS
SELECT *, (id, debits, credits, last_seq, last_late_seq, last_effective_at)::account_state AS state
FROM accounts;

CREATE FUNCTION past_totals(
    account account_state, before timestamptz, gone bigint, through bigint,
    OUT debits numeric, OUT credits numeric
) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    top integer;
    folded bigint := through;
    part record;
BEGIN
    SELECT coalesce(max(level), -1) INTO top FROM anchors WHERE account_id = account.id;
    -- A posting that is not folded yet lies past the last anchor, unless it was back-dated.
    IF top >= 0 THEN
        SELECT least(seq, through) INTO folded FROM followers WHERE name = 'anchors';
        IF account.last_late_seq <= folded THEN
            folded := through;
        END IF;
    END IF;

    part := stretch_totals(account.id, top, '-infinity', 0, 'infinity', 0, before, gone, folded);
    debits := part.debits;
    credits := part.credits;
    IF folded < through THEN
        -- "+ 0" keeps the planner on the short range of seq, and off the account's long history.
        SELECT debits + coalesce(sum(amount) FILTER (WHERE amount > 0), 0),
               credits - coalesce(sum(amount) FILTER (WHERE amount < 0), 0)
        INTO debits, credits
        FROM postings
        WHERE seq > greatest(folded, gone) AND seq <= least(through, account.last_seq)
          AND account_id + 0 = account.id AND effective_at < before;
    END IF;
END $$;

-- Keep at least half a range of the journal ahead of the head.
CREATE FUNCTION extend_journal() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET lock_timeout = '2s' AS $$
DECLARE
    now_at head;
    first bigint;
    parent text;
    child text;
BEGIN
    SELECT * INTO now_at FROM head;
    LOOP
        SELECT coalesce(max(last_seq), 0) + 1 INTO first FROM ranges;
        EXIT WHEN first > now_at.seq + now_at.range_size / 2 + 1;
        INSERT INTO ranges VALUES (first, first + now_at.range_size - 1) ON CONFLICT DO NOTHING;
        EXIT WHEN NOT FOUND;  -- Another server has just made it.
        FOREACH parent IN ARRAY '{entries, postings, reservations}'::text[] LOOP
            child := parent || '_' || lpad(first::text, 15, '0');
            -- CREATE ... PARTITION OF would stall the writer behind any open reader.
            EXECUTE format('CREATE TABLE %I (LIKE %I INCLUDING DEFAULTS)', child, parent);
            EXECUTE format(
                'ALTER TABLE %I ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)',
                parent, child, first, first + now_at.range_size);
        END LOOP;
    END LOOP;
END $$;

-- Free the keys of the records in (after, through], and of some refusals, that are old enough.
-- As before, but the key of a notice is kept for ever. It is the key of a request such as a payment
-- or a transfer, whose id comes from it, so it must never be free for another.
CREATE FUNCTION forget_keys(after bigint, through bigint, retention interval)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    cutoff timestamptz := now() - retention;
    -- A day earlier, since a key is used just after it is passed, and by another shard's clock.
    pass_cutoff timestamptz := cutoff - interval '1 day';
    digests bytea[];
BEGIN
    IF retention < interval '35 days' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'keys are kept for at least 35 days';
    END IF;

    SELECT array_agg(digest) INTO digests
    FROM (
        SELECT seq, created_at, unnest(ARRAY[key, redrives]) AS key FROM entries
        UNION ALL
        SELECT seq, created_at, key FROM changes WHERE type <> 'notice.given'
    ) AS old
    JOIN idempotency_keys AS claim ON digest = key_digest(key) AND claim.seq = old.seq
    WHERE old.seq > after AND old.seq <= through AND created_at < cutoff
      AND NOT starts_with(key, 'bahi:');
    DELETE FROM idempotency_keys WHERE digest = ANY (digests);

    DELETE FROM refusals
    WHERE id IN (SELECT id FROM refusals WHERE NOT starts_with(key, 'bahi:') ORDER BY id LIMIT 20000)
      AND created_at < cutoff;

    SELECT array_agg(digest) INTO digests FROM (
        SELECT digest FROM passed_keys WHERE passed_at < pass_cutoff LIMIT 2 * (through - after)
    ) AS old;
    DELETE FROM passed_keys WHERE digest = ANY (digests) AND passed_at < pass_cutoff;
END $$;

-- The records that another shard has a part in. Those for shard -1 concern every one.
CREATE TABLE outbox (
    shard      smallint NOT NULL,
    seq        bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (shard, seq)
);
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON outbox FOR EACH STATEMENT EXECUTE
    FUNCTION refuse_rewrite();

-- The records that have come from another shard. Each source's arrive in its order, once.
CREATE TABLE arrivals (
    source     smallint NOT NULL,
    decided_at timestamptz NOT NULL,
    source_seq bigint NOT NULL,
    seq        bigint NOT NULL,
    PRIMARY KEY (source, decided_at, source_seq)
);
CREATE INDEX arrivals_in_order ON arrivals (source, seq);
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON arrivals FOR EACH STATEMENT
    EXECUTE FUNCTION refuse_rewrite();

-- The latest from each source. It steps from one to the next, and so reads a row for each.
CREATE VIEW last_arrivals AS
WITH RECURSIVE latest AS (
    (SELECT * FROM arrivals ORDER BY source DESC, seq DESC LIMIT 1)
    UNION ALL
    SELECT next.* FROM latest, LATERAL (
        SELECT * FROM arrivals WHERE source < latest.source ORDER BY source DESC, seq DESC LIMIT 1
    ) AS next
)
TABLE latest;

-- Money set aside for sagas that are under way. It is in the accounts' pending amounts.
CREATE TABLE reserves (
    saga     text COLLATE "C" NOT NULL,
    home     smallint NOT NULL,
    deadline timestamptz NOT NULL,
    key      text COLLATE "C",
    pins     boolean NOT NULL,  -- It insists on an account's version or balance.
    reserve  json NOT NULL,
    PRIMARY KEY (saga)
);
CREATE INDEX pinning_reserves ON reserves (saga) WHERE pins;
CREATE INDEX reserves_by_deadline ON reserves (deadline);
CREATE INDEX reserves_by_key ON reserves (key);

-- The keys that this shard has passed to another, which alone may now use them or pass them on.
CREATE TABLE passed_keys (
    passed_at timestamptz NOT NULL,  -- When a request last asked for it.
    passes    integer NOT NULL,
    shard     smallint NOT NULL,
    digest    bytea NOT NULL,
    PRIMARY KEY (digest)
);
CREATE INDEX passed_keys_by_time ON passed_keys USING brin (passed_at) WITH (autosummarize='on');

CREATE TABLE monitors (
    id         text COLLATE "C" NOT NULL,
    account_id integer NOT NULL,
    balance    text NOT NULL,
    direction  text NOT NULL,
    threshold  numeric(38,0) NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    removed_at timestamptz,
    removed_by text,
    since_seq  bigint NOT NULL,  -- The last record before it was made.
    amount     numeric(60,0) NOT NULL,  -- The balance. It is not kept up once sampled.
    sampled    boolean NOT NULL,  -- The account is shared, and has no running balance.
    crossings  bigint NOT NULL,  -- Either way, so it is odd while past the threshold.
    PRIMARY KEY (id),
    CHECK (balance = ANY (ARRAY['posted', 'available'])),
    CHECK (direction = ANY (ARRAY['below', 'above']))
) WITH (fillfactor=70);
CREATE UNIQUE INDEX live_monitors ON monitors (account_id, balance, direction, threshold) WHERE
    removed_at IS NULL;
CREATE INDEX sampled_monitors ON monitors (id) WHERE sampled AND removed_at IS NULL;

-- Crossings that have been found, and wait to be announced in the journal.
CREATE TABLE crossings (
    id         bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    monitor_id text COLLATE "C" NOT NULL,
    number     bigint NOT NULL,  -- Among its monitor's.
    amount     numeric(60,0) NOT NULL,
    cause      text NOT NULL,
    seq        bigint,  -- Of the record that caused it, if one did.
    crossed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id)
);

CREATE FUNCTION is_past(amount numeric, direction text, threshold numeric) RETURNS boolean
IMMUTABLE PARALLEL SAFE
RETURN CASE direction WHEN 'below' THEN amount < threshold ELSE amount > threshold END;

-- Entries, postings and reservations up to this record are read from the archive. Their partitions
-- may be attached for a little longer, so whatever sums them must leave them out.
CREATE TABLE pruned (
    only_row          boolean NOT NULL DEFAULT true,
    through           bigint NOT NULL,
    begun             boolean NOT NULL DEFAULT false,  -- Set a little before `through` first rises.
    last_effective_at timestamptz,  -- None of those entries is effective later.
    PRIMARY KEY (only_row),
    CHECK (only_row)
);

-- Each account's counters as those records left them. An account that had none has no row.
CREATE TABLE checkpoints (
    account_id         integer NOT NULL,
    version            bigint NOT NULL,
    last_seq           bigint NOT NULL,
    last_late_seq      bigint NOT NULL,
    last_effective_at  timestamptz,
    debits             numeric(60,0) NOT NULL,
    credits            numeric(60,0) NOT NULL,
    pending_debits     numeric(60,0) NOT NULL,
    pending_credits    numeric(60,0) NOT NULL,
    first_effective_at timestamptz,
    PRIMARY KEY (account_id)
);

-- When each of their commits was made.
CREATE TABLE pruned_commits (
    first_seq  bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (first_seq)
);

-- Two ways into them that booking takes, and that must not cost a search of the archive.
CREATE TABLE pruned_holds (
    seq       bigint NOT NULL,
    reference text COLLATE "C" NOT NULL,
    template  text NOT NULL,
    PRIMARY KEY (reference, seq)
);

CREATE TABLE pruned_corrections (
    seq       bigint NOT NULL,
    target_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (target_id, seq)
);

-- The files that hold them, a row for each seal. The times are those of its entries that are pruned.
CREATE TABLE pruned_files (
    first_seq           bigint NOT NULL,
    last_seq            bigint NOT NULL,
    first_effective_at  timestamptz NOT NULL,
    last_effective_at   timestamptz NOT NULL,
    entries_sha256      text NOT NULL,
    postings_sha256     text NOT NULL,
    reservations_sha256 text NOT NULL,
    -- After a recorded loss, the names of a seal's files have that loss's number.
    after_loss          integer NOT NULL DEFAULT 0,
    PRIMARY KEY (last_seq)
);

-- A note of each seal. The seals themselves are in the vault: this only shows when one is gone
-- from it, or when a server has been given another vault.
CREATE TABLE seals (
    number    integer NOT NULL,
    last_seq  bigint NOT NULL,
    sealed_at timestamptz NOT NULL,
    digest    text NOT NULL,
    PRIMARY KEY (number)
);

-- Each account's counters as the checks have counted them, up to the follower `checks`.
CREATE TABLE recounts (
    account_id         integer NOT NULL,
    version            bigint NOT NULL,
    last_seq           bigint NOT NULL,
    last_late_seq      bigint NOT NULL,
    last_effective_at  timestamptz,
    debits             numeric(60,0) NOT NULL,
    credits            numeric(60,0) NOT NULL,
    pending_debits     numeric(60,0) NOT NULL,
    pending_credits    numeric(60,0) NOT NULL,
    first_effective_at timestamptz,
    PRIMARY KEY (account_id)
) WITH (fillfactor=70);

-- How far each patrol of the older rows has come.
CREATE TABLE patrols (
    name        text COLLATE "C" NOT NULL,
    next_place  bigint NOT NULL,  -- 0 between rounds.
    last_place  bigint NOT NULL,
    finished_at timestamptz,  -- Its last whole round.
    PRIMARY KEY (name)
);

-- What is wrong now. A row goes once its place is found sound.
CREATE TABLE findings (
    patrol     text COLLATE "C" NOT NULL,
    place      bigint NOT NULL,
    name       text COLLATE "C" NOT NULL,  -- Of the check.
    id         uuid NOT NULL DEFAULT gen_random_uuid(),
    level      text NOT NULL,
    detail     text NOT NULL,
    seq        bigint,
    account    text COLLATE "C",
    found_at   timestamptz NOT NULL DEFAULT now(),
    announced  boolean NOT NULL DEFAULT false,
    open_since timestamptz,  -- Of a clearing account's oldest overdue item.
    PRIMARY KEY (patrol, place, name)
);

-- An entry's id is its time in microseconds, its shard and its seq, in hexadecimal.
CREATE FUNCTION id_prefix(created_at timestamptz) RETURNS text STABLE PARALLEL SAFE
RETURN 'je_' || lpad(to_hex((extract(epoch FROM created_at) * 1000000)::bigint), 14, '0');

CREATE FUNCTION id_of(shard integer, seq bigint, created_at timestamptz) RETURNS text
STABLE PARALLEL SAFE
RETURN id_prefix(created_at) || lpad(to_hex(shard), 3, '0') || lpad(to_hex(seq), 12, '0');

CREATE FUNCTION seq_in(id text) RETURNS bigint IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id ~ '^je_[0-9a-f]{29}$' THEN ('x' || substr(id, 21))::bit(48)::bigint END;

-- Give a record back the keys and links that it has lost. Only the journal says what they are.
CREATE FUNCTION restore_claims(record bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO idempotency_keys
    SELECT key_digest(key), record FROM (
        SELECT unnest(ARRAY[key, redrives]) FROM entries WHERE seq = record
        UNION ALL
        SELECT key FROM changes WHERE seq = record
    ) AS used (key)
    WHERE key IS NOT NULL
    ON CONFLICT DO NOTHING;

    INSERT INTO links
    SELECT target_id, relation, seq, created_at
    FROM entries, LATERAL (VALUES
        ('reversal', type = 'reversal'),
        ('ending', ending IS NOT NULL),
        ('forced capture', type = 'capture' AND forced)
    ) AS once (relation, applies)
    WHERE seq = record AND applies AND origin IS NULL
    ON CONFLICT DO NOTHING;
END $$;

-- An account's posted totals: effective before `before`, as known at the record `through`.
-- Strays count too: parts that arrived after it, of entries that other shards had already decided.
--
-- `archived` is null unless records have been pruned, and then speaks for them:
--     {"through": SEQ, "from_checkpoints": BOOLEAN, "add": {ACCOUNT_ID: [DEBITS, CREDITS], ...}}
--
-- It is plain SQL, so that PostgreSQL plans it into its caller. Most accounts are too quiet to have
-- anchors, and for those a report calls no function, which would cost more than their postings do.
-- Its plan must not hang on statistics: where a few busy accounts fill a table, EXISTS or "=" would
-- scan it all for each quiet one. `max`, BETWEEN and "+ 0" each leave only the index that suits.
CREATE FUNCTION totals(
    account account_state, before timestamptz, through bigint, strays bigint[], archived jsonb
) RETURNS TABLE (debits numeric, credits numeric) LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(part.debits), 0), coalesce(sum(part.credits), 0)
    FROM (
        SELECT coalesce((archived -> 'through')::bigint, 0) AS gone, CASE
            WHEN account.last_seq = 0 OR before = '-infinity' THEN 'nothing'
            WHEN account.last_seq <= through AND account.last_effective_at < before THEN 'counters'
            WHEN (SELECT max(level) FROM anchors WHERE account_id = account.id) >= 0 THEN 'anchors'
            ELSE 'postings'
        END AS source
        OFFSET 0
    ) AS _, LATERAL (
        SELECT account.debits, account.credits WHERE source = 'counters'
        UNION ALL
        SELECT * FROM past_totals(account, before, gone, through) WHERE source = 'anchors'
        UNION ALL
        SELECT greatest(amount, 0), greatest(-amount, 0) FROM postings
        WHERE source = 'postings' AND account_id BETWEEN account.id AND account.id
          AND effective_at < before AND seq + 0 > gone AND seq + 0 <= through
        UNION ALL
        SELECT greatest(amount, 0), greatest(-amount, 0) FROM postings
        WHERE strays <> '{}' AND account.last_seq > through
          AND seq = ANY (strays) AND seq > gone
          AND account_id + 0 = account.id AND effective_at < before
        UNION ALL
        SELECT checkpoints.debits, checkpoints.credits FROM checkpoints
        WHERE source IN ('anchors', 'postings') AND gone > 0
          AND (archived -> 'from_checkpoints')::boolean AND account_id = account.id
        UNION ALL
        SELECT (archived #> ARRAY['add', account.id::text, '0'])::numeric,
               (archived #> ARRAY['add', account.id::text, '1'])::numeric
        WHERE source IN ('anchors', 'postings') AND gone > 0
    ) AS part (debits, credits)
$$;

CREATE TABLE itemised (
    account_id integer NOT NULL,
    through    bigint NOT NULL,  -- Its items count its postings up to this record.
    PRIMARY KEY (account_id)
);

CREATE TABLE pruned_items (
    account_id integer NOT NULL,
    reference  text COLLATE "C" NOT NULL,  -- Empty for the postings that have none.
    amount     numeric(60,0) NOT NULL,  -- A debit is positive.
    since      timestamptz NOT NULL,  -- The effective time at which it last left 0.
    PRIMARY KEY (account_id, reference),
    FOREIGN KEY (account_id) REFERENCES itemised(account_id) ON DELETE CASCADE
);

-- A writer keeps accounts in memory for as long as the head's version is its own. So whoever else
-- changes an account raises that version, even with the guards switched off. It does so first,
-- since that is the order in which a writer takes its locks.
CREATE FUNCTION spoil_caches() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE head SET turn = turn + 1 WHERE xmin <> pg_current_xact_id()::xid;
    RETURN NULL;
END $$;

-- An edition is a whole set of totals. A new one is built beside the old when the groups change.
CREATE TABLE totals_editions (
    id                integer NOT NULL GENERATED ALWAYS AS IDENTITY,
    prefixes          text[] NOT NULL,  -- Those that have groups.
    chart_version     integer NOT NULL,
    blocks            bigint[] NOT NULL DEFAULT
        '{1024,32768,1048576,33554432,1073741824}'::bigint[],
    periods           interval[] NOT NULL DEFAULT '{01:00:00,"1 day","8 days","64 days","512
        days"}'::interval[],
    origin            timestamptz NOT NULL,  -- Of the periods: a midnight before any entry.
    base              bigint NOT NULL,
    base_effective_at timestamptz,  -- None of them is effective later.
    has_base          boolean NOT NULL DEFAULT false,
    last_account      integer NOT NULL DEFAULT 0,  -- The last that it counts.
    folded            bigint NOT NULL,  -- The last record that it counts.
    is_retired        boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id)
) WITH (fillfactor=10);

-- What one group gained in one cell. A cell above level 1 is the sum of the cells in it.
-- Opened accounts and pending amounts have no effective time, and are in the period '-infinity'.
-- The base is one cell of the top level, whose `after` is -1.
CREATE TABLE group_totals (
    edition         integer NOT NULL,
    level           integer NOT NULL,
    after           bigint NOT NULL,  -- The last record before its block.
    period          timestamptz NOT NULL,  -- When that begins.
    first_seq       bigint NOT NULL,
    last_seq        bigint NOT NULL,
    first_at        timestamptz NOT NULL,
    last_at         timestamptz NOT NULL,
    accounts        bigint NOT NULL,
    name            text COLLATE "C" NOT NULL,
    type            text NOT NULL,
    currency        text COLLATE "C" NOT NULL,
    debits          numeric(60,0) NOT NULL,
    credits         numeric(60,0) NOT NULL,
    pending_debits  numeric(60,0) NOT NULL,
    pending_credits numeric(60,0) NOT NULL,
    PRIMARY KEY (edition, level, after, period, name, type, currency)
) WITH (fillfactor=80);

-- The last account that was opened up to a record. Ids rise with `opened_seq`, so it needs no index.
CREATE FUNCTION last_account_at(record bigint) RETURNS integer LANGUAGE plpgsql STABLE
SET enable_seqscan = off AS $$
DECLARE
    low bigint := 0;
    high bigint;
    middle bigint;
    opened bigint;
BEGIN
    SELECT id, opened_seq INTO high, opened FROM accounts ORDER BY id DESC LIMIT 1;
    IF opened <= record THEN
        RETURN high;
    END IF;
    WHILE low < high LOOP
        middle := (low + high + 1) / 2;
        SELECT opened_seq INTO opened FROM accounts WHERE id >= middle ORDER BY id LIMIT 1;
        IF opened <= record THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END $$;
