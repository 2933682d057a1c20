-- A note of each seal. The seals themselves are in the vault: this only shows when one is gone
-- from it, or when a server has been given another vault.
CREATE TABLE seals (
    number    integer PRIMARY KEY,
    last_seq  bigint NOT NULL,
    sealed_at timestamptz NOT NULL,
    digest    text NOT NULL
);
