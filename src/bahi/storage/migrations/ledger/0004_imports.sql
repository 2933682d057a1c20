-- What was brought in from other systems. These rows are a register for people to read: whether
-- an entry is in the books is known only from its idempotency key.

CREATE TABLE imports (
    id         text COLLATE "C" PRIMARY KEY,  -- Derived from its windows.
    number     bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    kind       text NOT NULL CHECK (kind IN ('accounts', 'balances', 'history')),
    name       text NOT NULL,  -- Of the file, when it was first imported.
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL
);

CREATE TABLE import_windows (
    import_id  text COLLATE "C" NOT NULL REFERENCES imports,
    number     integer NOT NULL,  -- From 1.
    checksum   text NOT NULL,
    items      integer NOT NULL,
    totals     json NOT NULL,  -- [[currency, debits, credits], ...]
    refused    integer,        -- These three are of its last attempt.
    applied_at timestamptz,
    applied_by text,
    PRIMARY KEY (import_id, number)
);

-- An opening balance of 0 has no entry, but binds later imports as any other does.
CREATE TABLE zero_openings (
    account text COLLATE "C" PRIMARY KEY,
    as_of   timestamptz NOT NULL
);
