-- A transfer's reports only ever add facts, and each entry follows from those. So their order does
-- not matter. It names its accounts, so a later setting changes none under way.
CREATE TABLE transfers (
    id             text COLLATE "C" PRIMARY KEY,
    direction      text NOT NULL,  -- internal, outward or inward.
    rail           text,
    currency       text NOT NULL,
    amount         numeric(38, 0) NOT NULL CHECK (amount > 0),
    charges        json NOT NULL,  -- By the account that takes each.
    payer          text COLLATE "C" NOT NULL,  -- An account of the ledger, or a number at `bank`.
    payee          text COLLATE "C" NOT NULL,
    bank           text,
    name           text,  -- Of the customer at that bank.
    reference      text COLLATE "C",
    network_id     text COLLATE "C",  -- Of an inward one.
    returns        text,  -- The inward transfer that this one sends back.
    schedule_id    text,
    effective_at   timestamptz,  -- Null: when it is posted.
    suspense       text,
    settlement     text,
    unapplied      text,
    to_screen      boolean NOT NULL,
    refusal        text,  -- The code with which it failed, or could not be credited.
    reason         text,
    -- At the gateway.
    hand_out_at    timestamptz,  -- When it is next to be sent, or asked about.
    hand_out_as    text NOT NULL DEFAULT 'payment',  -- Or enquiry.
    enquiries      integer NOT NULL DEFAULT 0,
    collection     text,  -- The key of the request that last took it.
    collected_as   text,
    batch          text,
    sent_at        timestamptz,
    -- What the network has said.
    accepted       boolean NOT NULL DEFAULT false,
    outcome        text,  -- credited or rejected. The first stands.
    cycle          text,  -- That took the money from us.
    return_cycle   text,  -- That gave it back.
    -- What has been booked.
    entry_id       text,
    refund_id      text,
    settlement_id  text,
    return_id      text,
    departed_at    timestamptz,  -- When the entry was recorded that put it into suspense.
    cleared_at     timestamptz,  -- And the one that took it out.
    is_unapplied   boolean NOT NULL DEFAULT false,  -- An entry left its money in `unapplied`.
    state          text NOT NULL GENERATED ALWAYS AS (CASE
        WHEN entry_id IS NULL AND refusal IS NOT NULL AND direction <> 'inward' THEN 'failed'
        WHEN entry_id IS NULL THEN 'created'
        WHEN coalesce(refusal, refund_id, return_id) IS NOT NULL THEN 'returned'
        WHEN direction <> 'outward' OR outcome = 'credited' THEN 'completed'
        WHEN sent_at IS NOT NULL THEN 'sent'
        ELSE 'pending'
    END) STORED,
    created_at     timestamptz NOT NULL DEFAULT now(),
    created_by     text NOT NULL,
    LIKE steps INCLUDING DEFAULTS
);
CREATE INDEX due_transfers ON transfers (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX transfers_to_hand_out ON transfers (rail, hand_out_at) WHERE hand_out_at IS NOT NULL;
CREATE INDEX collected_transfers ON transfers (collection) WHERE collection IS NOT NULL;
CREATE INDEX transfers_in_flight ON transfers (suspense, cleared_at) WHERE departed_at IS NOT NULL;
CREATE UNIQUE INDEX inward_transfers ON transfers (rail, network_id) WHERE network_id IS NOT NULL;
CREATE INDEX transfers_by_payer ON transfers (payer, id);
CREATE INDEX transfers_by_payee ON transfers (payee, id);
CREATE INDEX transfers_by_reference ON transfers (reference) WHERE reference IS NOT NULL;
CREATE INDEX unapplied_transfers ON transfers (id) WHERE is_unapplied;
CREATE INDEX transfers_by_state ON transfers (state, id) WHERE state <> 'completed';

CREATE TABLE schedules (
    id         text COLLATE "C" PRIMARY KEY,
    state      text NOT NULL DEFAULT 'active',
    accounts   text[] COLLATE "C" NOT NULL,
    plan       json NOT NULL,
    due_on     date,  -- Of its present turn. Null: it has no more.
    try_on     date,  -- Later than that, while it is being tried again.
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL
);
CREATE INDEX due_schedules ON schedules (try_on, id) WHERE try_on IS NOT NULL;
CREATE INDEX schedules_by_account ON schedules USING gin (accounts);

CREATE TABLE schedule_attempts (
    schedule_id text COLLATE "C" NOT NULL REFERENCES schedules,
    number      integer NOT NULL,
    night       date NOT NULL,  -- The day whose end made it.
    due_on      date NOT NULL,
    tried_on    date NOT NULL,
    state       text NOT NULL DEFAULT 'planned',
    reason      text,
    entry_id    text,
    transfer_id text,
    PRIMARY KEY (schedule_id, number)
);
CREATE UNIQUE INDEX planned_attempts ON schedule_attempts (schedule_id) WHERE state = 'planned';

-- The end of each day. Its settings and its cut are fixed first, so a repeat does just the same.
CREATE TABLE nights (
    id          text COLLATE "C" PRIMARY KEY,  -- The day, in ISO 8601.
    step        text NOT NULL DEFAULT 'cut',
    settings    json,
    cut         bigint[],  -- By shard, the last record that counts.
    cut_at      timestamptz,
    shard       integer NOT NULL DEFAULT 0,
    passed      text NOT NULL DEFAULT '',  -- The last account that its step has dealt with.
    totals      json NOT NULL DEFAULT '{}',  -- By product.
    entry_id    text,
    made        integer NOT NULL DEFAULT 0,  -- Scheduled entries and transfers.
    refused     integer NOT NULL DEFAULT 0,
    findings    text[] NOT NULL DEFAULT '{}',
    finished_at timestamptz,
    created_at  timestamptz NOT NULL DEFAULT now(),
    created_by  text NOT NULL,
    LIKE steps INCLUDING DEFAULTS
);

-- Each customer's account, as the last night left it. No index covers a column that nights change.
CREATE TABLE deposits (
    account text COLLATE "C" PRIMARY KEY,
    product text NOT NULL,
    shard   smallint NOT NULL,
    day     date NOT NULL,
    closing numeric(60, 0) NOT NULL,
    moved   numeric(61, 0) NOT NULL,  -- Its debits plus its credits, ever, by the day's end.
    closed  boolean NOT NULL,
    accrued numeric(90, 0) NOT NULL,  -- Ever, in exact parts of a minor unit: see interest.py.
    earned  numeric(60, 0) NOT NULL,  -- The whole minor units that this night added.
    due     numeric(60, 0) NOT NULL,  -- To be paid this night.
    paid    numeric(60, 0) NOT NULL DEFAULT 0,  -- Ever.
    paid_on date
) WITH (fillfactor = 45);

-- Their lines are the journal's, between two fixed records.
CREATE TABLE issued_statements (
    account     text COLLATE "C" NOT NULL,
    through     date NOT NULL,
    first_day   date NOT NULL,
    opening     numeric(60, 0) NOT NULL,
    closing     numeric(60, 0) NOT NULL,
    after_seq   bigint NOT NULL,
    through_seq bigint NOT NULL,
    issued_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (account, through)
);

-- The sandbox's network. Nothing but the sandbox reads this.
CREATE TABLE sandbox_rail_payments (
    rail         text NOT NULL,
    id           text COLLATE "C" NOT NULL,
    amount       numeric(38, 0) NOT NULL,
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
