-- What was handed to the general ledger. Each export begins where the one before it ended, so of
-- two that were made from the same one, only the first to take the next number is kept.

CREATE TABLE gl_exports (
    number        integer PRIMARY KEY,   -- From 1, without gaps.
    through       date NOT NULL UNIQUE,  -- The last effective day that it covers.
    created_at    timestamptz NOT NULL DEFAULT now(),
    created_by    text NOT NULL,
    chart_version integer NOT NULL,      -- Which gave the codes.
    reaches       json NOT NULL,         -- How far it read each journal.
    totals        json NOT NULL,
    uncoded       text[] NOT NULL,       -- Some of the accounts that had no code.
    lines         json NOT NULL
);
