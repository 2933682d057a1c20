-- What the scheduled checks remember. `bahi verify` reads none of these tables.

-- Each account's counters as the checks have counted them, up to the follower `checks`.
CREATE TABLE recounts (LIKE checkpoints INCLUDING INDEXES) WITH (fillfactor = 70);
INSERT INTO followers VALUES ('checks', 0);

-- How far each patrol of the older rows has come.
CREATE TABLE patrols (
    name        text COLLATE "C" PRIMARY KEY,
    next_place  bigint NOT NULL,  -- 0 between rounds.
    last_place  bigint NOT NULL,
    finished_at timestamptz  -- Its last whole round.
);

-- What is wrong now. A row goes once its place is found sound.
CREATE TABLE findings (
    patrol    text COLLATE "C" NOT NULL,
    place     bigint NOT NULL,
    name      text COLLATE "C" NOT NULL,  -- Of the check.
    id        uuid NOT NULL DEFAULT gen_random_uuid(),
    level     text NOT NULL,
    detail    text NOT NULL,
    seq       bigint,
    account   text COLLATE "C",
    found_at  timestamptz NOT NULL DEFAULT now(),
    announced boolean NOT NULL DEFAULT false,
    open_since timestamptz,  -- Of a clearing account's oldest overdue item.
    PRIMARY KEY (patrol, place, name)
);


-- An entry's id is its time in microseconds, its shard and its seq, in hexadecimal.
CREATE FUNCTION id_prefix(created_at timestamptz) RETURNS text STABLE PARALLEL SAFE
RETURN 'je_' || lpad(to_hex((extract(epoch FROM created_at) * 1000000)::bigint), 14, '0');

CREATE FUNCTION id_of(shard integer, seq bigint, created_at timestamptz) RETURNS text
STABLE PARALLEL SAFE
RETURN id_prefix(created_at) || lpad(to_hex(shard), 3, '0') || lpad(to_hex(seq), 12, '0');

CREATE FUNCTION seq_in(id text) RETURNS bigint IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id ~ '^je_[0-9a-f]{29}$' THEN ('x' || substr(id, 21))::bit(48)::bigint END;


-- Give a record back the keys and links that it has lost. Only the journal says what they are.
CREATE FUNCTION restore_claims(record bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO idempotency_keys
    SELECT key_digest(key), record FROM (
        SELECT unnest(ARRAY[key, redrives]) FROM entries WHERE seq = record
        UNION ALL
        SELECT key FROM changes WHERE seq = record
    ) AS used (key)
    WHERE key IS NOT NULL
    ON CONFLICT DO NOTHING;

    INSERT INTO links
    SELECT target_id, relation, seq, created_at
    FROM entries, LATERAL (VALUES
        ('reversal', type = 'reversal'),
        ('ending', ending IS NOT NULL),
        ('forced capture', type = 'capture' AND forced)
    ) AS once (relation, applies)
    WHERE seq = record AND applies AND origin IS NULL
    ON CONFLICT DO NOTHING;
END $$;
REVOKE ALL ON FUNCTION restore_claims FROM PUBLIC;
