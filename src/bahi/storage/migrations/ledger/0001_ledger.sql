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
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    revoked_at timestamptz,
    revoked_by text
);
