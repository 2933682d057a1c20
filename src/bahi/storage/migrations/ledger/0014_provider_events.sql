-- Ids come from callers' keys and say nothing of age, so lists go by creation.
DROP INDEX stuck_payments, payments_by_payee, payments_by_state;
CREATE INDEX payments_by_age ON payments (created_at, id);
CREATE INDEX stuck_payments ON payments (created_at, id) WHERE stuck_at IS NOT NULL;
CREATE INDEX payments_by_payee ON payments (payee, created_at, id);
CREATE INDEX payments_by_state ON payments (state, created_at, id) WHERE state <> 'captured';
CREATE INDEX refunds_by_age ON refunds (created_at, id);
CREATE INDEX payout_runs_by_age ON payout_runs (created_at, id);

ALTER TABLE payments
    ADD decline_code    text,
    ADD failure_message text,
    ADD terms           text,         -- What the provider keeps to identify the ledger and request.
    ADD ask_at          timestamptz,  -- Set while a ruling waits for the provider to bear it out.
    ADD undo_entry_id   text;
ALTER TABLE refunds
    ADD decline_code    text,
    ADD failure_message text,
    ADD terms           text,
    ADD ask_at          timestamptz;
UPDATE payments SET ask_at = now() WHERE history::text LIKE '% ruled that the money %';
UPDATE refunds SET ask_at = now() WHERE history::text LIKE '% ruled that the money %';
CREATE INDEX ruled_payments ON payments (ask_at) WHERE ask_at IS NOT NULL;
CREATE INDEX ruled_refunds ON refunds (ask_at) WHERE ask_at IS NOT NULL;
CREATE INDEX payments_by_provider ON payments (provider, currency);
CREATE INDEX refunds_by_provider_id ON refunds (provider_id) WHERE provider_id IS NOT NULL;

-- The provider's id of the payment that a message concerns.
ALTER TABLE provider_messages ADD charge_id text COLLATE "C";

-- A digest of the bank's file, if the run books that file and not the sellers' balances.
ALTER TABLE payout_runs ADD sent_digest text;
ALTER TABLE payouts ADD sent_amount numeric(38, 0);  -- What that file pays the account, if anything.

-- How far each provider's events have been read.
CREATE TABLE provider_positions (
    provider      text PRIMARY KEY,
    read_to       timestamptz NOT NULL,  -- By the provider's clock.
    started_at    timestamptz NOT NULL,  -- Of the last complete reading, by our clock.
    finished_at   timestamptz NOT NULL,
    first_read_at timestamptz NOT NULL DEFAULT now(),
    -- After a gap in the events, every kind of object is listed again. This is where that has got to.
    sweep_subject text,
    sweep_after   text
);

-- Payments and refunds that a provider has under an id of ours, and that no row here pointed to
-- when they were seen. Either their answer was still on its way, or a restore lost their rows.
CREATE TABLE sightings (
    provider        text NOT NULL,
    provider_id     text COLLATE "C" NOT NULL,
    our_id          text COLLATE "C" NOT NULL,
    charge_id       text COLLATE "C" NOT NULL,  -- For a payment, it is provider_id.
    status          text NOT NULL,
    currency        text NOT NULL,
    amount          numeric(38, 0) NOT NULL,
    fee             numeric(38, 0),
    payment_method  text,
    terms           text,
    made_at         timestamptz NOT NULL,
    seen_at         timestamptz NOT NULL DEFAULT now(),
    -- Format version 1 made it after the newest payment in these books, so a restore may have lost
    -- it. Its id is random, and only an operator can say which key it had.
    is_in_doubt     boolean NOT NULL DEFAULT false,
    claimed_by      text COLLATE "C" UNIQUE,  -- The id that comes from that key.
    is_dismissed    boolean NOT NULL DEFAULT false,
    ruling_seq      bigint NOT NULL DEFAULT 0,  -- Of the last ruling on it.
    PRIMARY KEY (provider, provider_id)
);
CREATE INDEX sightings_by_our_id ON sightings (our_id);
CREATE INDEX doubtful_sightings ON sightings (amount) WHERE is_in_doubt;

-- The sandbox's provider lists its payments by date, and its events for 30 days.
ALTER TABLE sandbox_intents ADD created_at timestamptz NOT NULL DEFAULT now();
UPDATE sandbox_intents SET created_at = payments.created_at
FROM payments WHERE payments.id = payment_id;
CREATE INDEX sandbox_intents_by_age ON sandbox_intents (created_at);

CREATE TABLE sandbox_event_log (
    number     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id         text COLLATE "C" NOT NULL UNIQUE,
    type       text NOT NULL,
    created_at timestamptz NOT NULL,
    body       text NOT NULL
);
CREATE INDEX sandbox_event_log_by_age ON sandbox_event_log (created_at);
