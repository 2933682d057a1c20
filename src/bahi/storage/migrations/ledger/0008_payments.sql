-- Payments through providers. Each names its accounts, so a later setting changes none under way.
CREATE TABLE payments (
    id               text COLLATE "C" PRIMARY KEY,  -- Sorts by age.
    provider         text NOT NULL,
    provider_id      text COLLATE "C",
    state            text NOT NULL DEFAULT 'created',
    step             text DEFAULT 'hold',
    intent           text,  -- capture or cancel. Null: nobody has said yet.
    intent_request   text,
    failure          text,
    currency         text NOT NULL,
    amount           numeric(38, 0) NOT NULL CHECK (amount > 0),
    fee              numeric(38, 0) NOT NULL CHECK (fee BETWEEN 0 AND amount),
    capture_amount   numeric(38, 0) NOT NULL,  -- As asked for, and then as the provider confirms.
    capture_fee      numeric(38, 0) NOT NULL,
    payment_method   text NOT NULL,
    customer         text,
    order_reference  text COLLATE "C",  -- The caller's own.
    payee            text COLLATE "C" NOT NULL,
    receivable       text NOT NULL,
    fees             text NOT NULL,
    suspense         text NOT NULL,
    pending          text,            -- Where the payee's share waits, if it does.
    available_after  integer NOT NULL,
    available_at     timestamptz,
    released         numeric(38, 0),  -- From `pending`. It is fixed before it is posted.
    in_suspense      boolean NOT NULL DEFAULT false,
    hold_id          text,
    entry_id         text,
    created_at       timestamptz NOT NULL DEFAULT now(),
    created_by       text NOT NULL,
    LIKE steps INCLUDING DEFAULTS
);
CREATE INDEX due_payments ON payments (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX stuck_payments ON payments (id) WHERE stuck_at IS NOT NULL;
CREATE INDEX payments_by_provider_id ON payments (provider_id) WHERE provider_id IS NOT NULL;
CREATE INDEX payments_by_payee ON payments (payee, id);
CREATE INDEX payments_by_order ON payments (order_reference) WHERE order_reference IS NOT NULL;
CREATE INDEX payments_by_state ON payments (state, id) WHERE state <> 'captured';

CREATE TABLE refunds (
    id          text COLLATE "C" PRIMARY KEY,
    payment_id  text COLLATE "C" NOT NULL REFERENCES payments,
    provider_id text COLLATE "C",
    state       text NOT NULL DEFAULT 'created',
    step        text,
    failure     text,
    refusal     text,  -- The ledger's code, if it would not reserve the money.
    currency    text NOT NULL,
    amount      numeric(38, 0) NOT NULL CHECK (amount > 0),
    fee         numeric(38, 0) NOT NULL CHECK (fee BETWEEN 0 AND amount),
    payer       text NOT NULL,
    reference   text NOT NULL,  -- Of its entries: what the provider's reports know it by.
    hold_id     text,
    entry_id    text,
    created_at  timestamptz NOT NULL DEFAULT now(),
    created_by  text NOT NULL,
    LIKE steps INCLUDING DEFAULTS
);
CREATE INDEX due_refunds ON refunds (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX stuck_refunds ON refunds (id) WHERE stuck_at IS NOT NULL;
CREATE INDEX refunds_by_payment ON refunds (payment_id, id);

CREATE TABLE disputes (
    payment_id text COLLATE "C" NOT NULL REFERENCES payments,
    id         text COLLATE "C" NOT NULL,  -- The provider's.
    state      text NOT NULL,
    reason     text NOT NULL,
    amount     numeric(38, 0) NOT NULL,
    withdrawn  numeric(38, 0) NOT NULL,
    seen_at    timestamptz NOT NULL,
    PRIMARY KEY (payment_id, id)
);

-- Providers' webhooks. Each only says what to look at. They are kept for a day once dealt with.
CREATE TABLE provider_messages (
    id          text COLLATE "C" PRIMARY KEY,
    provider    text NOT NULL,
    subject     text NOT NULL,
    subject_id  text NOT NULL,
    payment_id  text,
    received_at timestamptz NOT NULL DEFAULT now(),
    LIKE steps INCLUDING DEFAULTS
);
CREATE INDEX due_provider_messages ON provider_messages (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX old_provider_messages ON provider_messages (received_at) WHERE due_at IS NULL;

CREATE TABLE payout_runs (
    id             text COLLATE "C" PRIMARY KEY,
    number         bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    state          text NOT NULL DEFAULT 'paying',
    prefix         text NOT NULL,
    currency       text NOT NULL,
    minimum        numeric(38, 0) NOT NULL,
    clearing       text NOT NULL,
    bank           text NOT NULL,
    suspense       text NOT NULL,
    planned_to     text COLLATE "C" NOT NULL DEFAULT '',  -- The last account that it has read.
    paid           integer NOT NULL DEFAULT 0,
    skipped        integer NOT NULL DEFAULT 0,
    total          numeric(60, 0) NOT NULL DEFAULT 0,
    confirmation   text,  -- The request that gave it.
    entry_id       text,
    created_at     timestamptz NOT NULL DEFAULT now(),
    created_by     text NOT NULL,
    LIKE steps INCLUDING DEFAULTS
);
CREATE INDEX due_payout_runs ON payout_runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX open_payout_runs ON payout_runs (number) WHERE state <> 'cleared';

CREATE TABLE payouts (
    id              text COLLATE "C" PRIMARY KEY,
    run_id          text COLLATE "C" NOT NULL REFERENCES payout_runs,
    account         text COLLATE "C" NOT NULL,
    state           text NOT NULL DEFAULT 'planned',
    amount          numeric(38, 0) NOT NULL CHECK (amount > 0),
    floor           numeric(38, 0) NOT NULL,  -- The account's overdraft, which is never paid out.
    -- It pays the account's lines after its last payout's reading, and through its own.
    opening         numeric(38, 0) NOT NULL,
    after_seq       bigint NOT NULL,
    closing         numeric(38, 0) NOT NULL,
    through_seq     bigint NOT NULL,
    reason          text,  -- Why it was skipped or returned.
    entry_id        text,
    return_request  text,
    left_the_bank   boolean,  -- Before it was returned.
    return_entry_id text,
    UNIQUE (run_id, account)
);
CREATE INDEX payouts_by_account ON payouts (account, through_seq);
CREATE INDEX unposted_payouts ON payouts (run_id, account) WHERE state IN ('planned', 'returning');

-- The sandbox's provider. Nothing but the sandbox reads these.
CREATE TABLE sandbox_intents (
    id         text COLLATE "C" PRIMARY KEY,
    payment_id text COLLATE "C" NOT NULL,
    document   json NOT NULL
);
CREATE INDEX sandbox_intents_by_payment ON sandbox_intents (payment_id);

CREATE TABLE sandbox_keys (
    key        text COLLATE "C" PRIMARY KEY,
    request    bytea NOT NULL,
    status     smallint NOT NULL,
    body       bytea NOT NULL,
    asked      integer NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE sandbox_events (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body   text NOT NULL
);

CREATE TABLE sandbox_transactions (
    id            text COLLATE "C" PRIMARY KEY,
    category      text NOT NULL,
    source_id     text NOT NULL,
    intent_id     text NOT NULL,
    payment_id    text NOT NULL,
    refund_id     text,
    currency      text NOT NULL,
    gross         numeric(38, 0) NOT NULL,
    fee           numeric(38, 0) NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),
    settlement_id text COLLATE "C",
    settled_at    timestamptz
);
CREATE INDEX sandbox_transactions_by_settlement ON sandbox_transactions (settlement_id);
