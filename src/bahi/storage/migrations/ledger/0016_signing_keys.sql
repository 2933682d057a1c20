-- The public signing key that servers have found in the vault at each start, whenever it was new.
-- A vault that does not list the latest of these is not this ledger's.
CREATE TABLE signing_keys (
    number   integer PRIMARY KEY,
    key      text NOT NULL,
    noted_at timestamptz NOT NULL DEFAULT now()
);
