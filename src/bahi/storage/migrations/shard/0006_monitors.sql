-- Balance monitors. Each is on its account's own shard, where one snapshot shows both.

CREATE TABLE monitors (
    id         text COLLATE "C" PRIMARY KEY,
    account_id integer NOT NULL,
    balance    text NOT NULL CHECK (balance IN ('posted', 'available')),
    direction  text NOT NULL CHECK (direction IN ('below', 'above')),
    threshold  numeric(38, 0) NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    removed_at timestamptz,
    removed_by text,
    since_seq  bigint NOT NULL,  -- The last record before it was made.
    -- These three are as of the follower `monitors`, or of `since_seq` if that is later.
    amount     numeric(60, 0) NOT NULL,  -- The balance. It is not kept up once sampled.
    sampled    boolean NOT NULL,         -- The account is shared, and has no running balance.
    crossings  bigint NOT NULL           -- Either way, so it is odd while past the threshold.
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX live_monitors ON monitors (account_id, balance, direction, threshold)
    WHERE removed_at IS NULL;
CREATE INDEX sampled_monitors ON monitors (id) WHERE sampled AND removed_at IS NULL;

-- Crossings that have been found, and wait to be announced in the journal.
CREATE TABLE crossings (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    monitor_id text COLLATE "C" NOT NULL,
    number     bigint NOT NULL,  -- Among its monitor's.
    amount     numeric(60, 0) NOT NULL,
    cause      text NOT NULL,
    seq        bigint,  -- Of the record that caused it, if one did.
    crossed_at timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION is_past(amount numeric, direction text, threshold numeric) RETURNS boolean
IMMUTABLE PARALLEL SAFE
RETURN CASE direction WHEN 'below' THEN amount < threshold ELSE amount > threshold END;
