-- Messages that ingest could not book. Each waits for an operator, and holds up no other.
CREATE TABLE dead_letters (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest     bytea NOT NULL UNIQUE,  -- Of the principal and the text, so that a copy adds no row.
    created_at timestamptz NOT NULL DEFAULT now(),
    principal  text NOT NULL,
    source     text NOT NULL,
    position   text NOT NULL,
    text       bytea NOT NULL,  -- UTF-8, which may hold a NUL.
    event_id   text COLLATE "C",
    new_id     text COLLATE "C",  -- Given by an operator, if it had none of its own.
    code       text NOT NULL,
    detail     text NOT NULL,
    status     text NOT NULL DEFAULT 'open' CHECK (status IN ('open', 'booked', 'dismissed')),
    entry_id   text,
    closed_at  timestamptz,
    closed_by  text,
    reason     text
);
CREATE INDEX dead_letters_by_status ON dead_letters (status, id);
CREATE INDEX dead_letters_by_event ON dead_letters (event_id);
