-- Those that the ledger sends its feed to. Each keeps its `place`: a mark in each shard's journal.

CREATE TABLE webhooks (
    id               text COLLATE "C" PRIMARY KEY,
    url              text NOT NULL,
    types            text[] NOT NULL,  -- Empty: all.
    prefix           text,
    pause_reason     text,             -- Null while it is active.
    secret           text NOT NULL,    -- It signs, so a digest would not do.
    old_secret       text,
    old_secret_until timestamptz,
    place            text NOT NULL,
    revision         bigint NOT NULL DEFAULT 0,  -- Work that began under an earlier one must stop.
    created_at       timestamptz NOT NULL DEFAULT now(),
    created_by       text NOT NULL
);

-- A webhook's queue and its log.
CREATE TABLE deliveries (
    webhook_id text COLLATE "C" NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    number     bigint GENERATED ALWAYS AS IDENTITY,
    event_id   text COLLATE "C" NOT NULL,
    type       text NOT NULL,
    body       bytea NOT NULL,
    state      text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    queued_at  timestamptz NOT NULL DEFAULT now(),
    due_at     timestamptz NOT NULL DEFAULT now(),
    tries      integer NOT NULL DEFAULT 0,   -- Since it was queued.
    attempts   jsonb NOT NULL DEFAULT '[]',  -- The latest, with their outcomes.
    PRIMARY KEY (webhook_id, number),
    UNIQUE (webhook_id, event_id)
);
CREATE INDEX deliveries_by_state ON deliveries (webhook_id, state, number);
CREATE INDEX due_deliveries ON deliveries (webhook_id, due_at, number) WHERE state = 'pending';

CREATE FUNCTION pending_of(webhook text) RETURNS bigint STABLE
RETURN (SELECT count(*) FROM deliveries WHERE webhook_id = webhook AND state = 'pending');

CREATE TABLE kafka_topics (
    name  text COLLATE "C" PRIMARY KEY,
    place text NOT NULL
);
