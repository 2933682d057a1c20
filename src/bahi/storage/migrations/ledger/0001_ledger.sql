-- What a ledger has once, however many shards it has.

CREATE TABLE ledger (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id         uuid NOT NULL DEFAULT gen_random_uuid(),
    timezone   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE api_keys (
    id         text COLLATE "C" PRIMARY KEY,
    digest     bytea NOT NULL UNIQUE,  -- SHA-256 of the secret, which is never stored.
    principal  text NOT NULL,
    role       text NOT NULL CHECK (role IN ('reader', 'service', 'operator', 'admin')),
    prefixes   text[] NOT NULL,
    may_force  boolean NOT NULL,
    templates  text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    revoked_at timestamptz,
    revoked_by text
);

-- Of the console. A link is exchanged, once, for a session.
CREATE TABLE sessions (
    digest     bytea PRIMARY KEY,  -- SHA-256 of the token, which is never stored.
    key_id     text COLLATE "C" NOT NULL REFERENCES api_keys,
    is_link    boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);

CREATE TABLE shards (
    number     smallint PRIMARY KEY,
    name       text NOT NULL UNIQUE,
    reserved   boolean NOT NULL,  -- Only for owners that are pinned to it.
    is_founder boolean NOT NULL,  -- The ledger began with it.
    is_made    boolean NOT NULL   -- Its schema exists, so if that is missing the URL is wrong.
);

-- The directory. Nothing in it ever moves. It is empty while the ledger has one shard.
CREATE TABLE owners (
    owner text COLLATE "C" PRIMARY KEY,
    shard smallint NOT NULL
);

CREATE TABLE places (
    name   text COLLATE "C" PRIMARY KEY,
    shard  smallint NOT NULL,
    shared boolean NOT NULL DEFAULT false  -- Every shard has its bucket.
);
