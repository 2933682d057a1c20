-- Totals of groups of accounts, which spare a report from reading every account.

-- An edition is a whole set of totals. A new one is built beside the old when the groups change.
CREATE TABLE totals_editions (
    id            integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    prefixes      text[] NOT NULL,  -- Those that have groups.
    chart_version integer NOT NULL,
    -- Its grid. At each level, a cell spans so many records and so much effective time.
    blocks        bigint[] NOT NULL DEFAULT '{1024, 32768, 1048576, 33554432, 1073741824}',
    periods       interval[] NOT NULL DEFAULT '{1 hour, 1 day, 8 days, 64 days, 512 days}',
    origin        timestamptz NOT NULL,  -- Of the periods: a midnight before any entry.
    -- The records up to `base` were pruned when it began, and are summed from the checkpoints.
    base          bigint NOT NULL,
    base_effective_at timestamptz,  -- None of them is effective later.
    has_base      boolean NOT NULL DEFAULT false,
    last_account  integer NOT NULL DEFAULT 0,  -- The last that it counts.
    folded        bigint NOT NULL,             -- The last record that it counts.
    is_retired    boolean NOT NULL DEFAULT false
) WITH (fillfactor = 10);

-- What one group gained in one cell. A cell above level 1 is the sum of the cells in it.
-- Opened accounts and pending amounts have no effective time, and are in the period '-infinity'.
-- The base is one cell of the top level, whose `after` is -1.
CREATE TABLE group_totals (
    edition         integer NOT NULL,
    level           integer NOT NULL,
    after           bigint NOT NULL,       -- The last record before its block.
    period          timestamptz NOT NULL,  -- When that begins.
    first_seq       bigint NOT NULL,
    last_seq        bigint NOT NULL,
    first_at        timestamptz NOT NULL,
    last_at         timestamptz NOT NULL,
    accounts        bigint NOT NULL,
    -- `a:` is the names that go on from a, `a` is that one account, and the empty name is all others.
    -- An account is only in the group with the longest name that fits.
    name            text COLLATE "C" NOT NULL,
    type            text NOT NULL,
    currency        text COLLATE "C" NOT NULL,
    debits          numeric(60, 0) NOT NULL,
    credits         numeric(60, 0) NOT NULL,
    pending_debits  numeric(60, 0) NOT NULL,
    pending_credits numeric(60, 0) NOT NULL,
    PRIMARY KEY (edition, level, after, period, name, type, currency)
) WITH (fillfactor = 80);

INSERT INTO followers VALUES ('totals', 0);


-- The last account that was opened up to a record. Ids rise with `opened_seq`, so it needs no index.
CREATE FUNCTION last_account_at(record bigint) RETURNS integer LANGUAGE plpgsql STABLE
SET enable_seqscan = off AS $$
DECLARE
    low bigint := 0;
    high bigint;
    middle bigint;
    opened bigint;
BEGIN
    SELECT id, opened_seq INTO high, opened FROM accounts ORDER BY id DESC LIMIT 1;
    IF opened <= record THEN
        RETURN high;
    END IF;
    WHILE low < high LOOP
        middle := (low + high + 1) / 2;
        SELECT opened_seq INTO opened FROM accounts WHERE id >= middle ORDER BY id LIMIT 1;
        IF opened <= record THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END $$;
