-- What a shard keeps about the others.

-- The records that another shard has a part in. Those for shard -1 concern every one.
CREATE TABLE outbox (
    shard      smallint NOT NULL,
    seq        bigint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (shard, seq)
);

-- The records that have come from another shard. Each source's arrive in its order, once.
CREATE TABLE arrivals (
    source     smallint NOT NULL,
    decided_at timestamptz NOT NULL,
    source_seq bigint NOT NULL,
    seq        bigint NOT NULL,
    PRIMARY KEY (source, decided_at, source_seq)
);
CREATE INDEX arrivals_in_order ON arrivals (source, seq);

-- The latest from each source. It steps from one to the next, and so reads a row for each.
CREATE VIEW last_arrivals AS
WITH RECURSIVE latest AS (
    (SELECT * FROM arrivals ORDER BY source DESC, seq DESC LIMIT 1)
    UNION ALL
    SELECT next.* FROM latest, LATERAL (
        SELECT * FROM arrivals WHERE source < latest.source ORDER BY source DESC, seq DESC LIMIT 1
    ) AS next
)
TABLE latest;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON outbox
    EXECUTE FUNCTION refuse_rewrite();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON arrivals
    EXECUTE FUNCTION refuse_rewrite();

-- Money set aside for sagas that are under way. It is in the accounts' pending amounts.
CREATE TABLE reserves (
    saga     text COLLATE "C" PRIMARY KEY,
    home     smallint NOT NULL,
    deadline timestamptz NOT NULL,
    key      text COLLATE "C",
    pins     boolean NOT NULL,  -- It insists on an account's version or balance.
    reserve  json NOT NULL
);
CREATE INDEX pinning_reserves ON reserves (saga) WHERE pins;
CREATE INDEX reserves_by_key ON reserves (key);
CREATE INDEX reserves_by_deadline ON reserves (deadline);

-- The keys that this shard has passed to another, which alone may now use them or pass them on.
CREATE TABLE passed_keys (
    passed_at timestamptz NOT NULL,  -- When a request last asked for it.
    passes    integer NOT NULL,
    shard     smallint NOT NULL,
    digest    bytea PRIMARY KEY
);
CREATE INDEX passed_keys_by_time ON passed_keys USING brin (passed_at) WITH (autosummarize = on);
