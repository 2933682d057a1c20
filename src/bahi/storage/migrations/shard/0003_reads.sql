-- Reading the past.

-- A prefix matches whole segments. Written as a range, so that an index on the name serves it.
CREATE FUNCTION is_under(name text, prefix text) RETURNS boolean IMMUTABLE PARALLEL SAFE
RETURN name COLLATE "C" >= prefix AND name COLLATE "C" < prefix || ';'
    AND (name = prefix OR starts_with(name, prefix || ':'));

-- Whether an API key with these prefixes reaches an account. With none, it reaches all.
CREATE FUNCTION is_reached(name text, prefixes text[]) RETURNS boolean IMMUTABLE PARALLEL SAFE
RETURN cardinality(prefixes) = 0
    OR name || ':' ^@ ANY (string_to_array(array_to_string(prefixes, ': ') || ':', ' '));


CREATE FUNCTION recorded_at(record bigint) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT created_at FROM entries WHERE seq = record),
        (SELECT created_at FROM changes WHERE seq = record),
        (SELECT created_at FROM pruned_commits
         WHERE first_seq <= record AND record <= (SELECT through FROM pruned)
         ORDER BY first_seq DESC LIMIT 1));
END $$;

-- The last record that was made before a time. `created_at` never falls, so it needs no index.
CREATE FUNCTION seq_before(instant timestamptz) RETURNS bigint LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    low bigint := 0;
    high bigint;
    middle bigint;
BEGIN
    SELECT seq INTO high FROM head;
    IF instant > (SELECT created_at FROM head) THEN
        RETURN high;
    END IF;
    WHILE low < high LOOP
        middle := (low + high + 1) / 2;
        IF recorded_at(middle) < instant THEN
            low := middle;
        ELSE
            high := middle - 1;
        END IF;
    END LOOP;
    RETURN low;
END $$;


-- The totals of an account's postings in one stretch of its statement, counting those effective
-- before `before`, and recorded after `gone` and up to `through`. Anchors that lie wholly inside
-- those bounds are taken whole, and the level below is asked about the rest.
CREATE FUNCTION stretch_totals(
    account integer, depth integer,
    from_at timestamptz, from_seq bigint, to_at timestamptz, to_seq bigint,
    before timestamptz, gone bigint, through bigint,
    OUT debits numeric, OUT credits numeric
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    anchor anchors;
    part record;
BEGIN
    IF depth < 0 THEN
        -- "+ 0": in a ledger of few accounts, the planner would take the range of seq for narrower.
        SELECT coalesce(sum(amount) FILTER (WHERE amount > 0), 0),
               coalesce(-sum(amount) FILTER (WHERE amount < 0), 0)
        INTO debits, credits
        FROM postings
        WHERE account_id = account
          AND (effective_at, seq) > (from_at, from_seq) AND (effective_at, seq) <= (to_at, to_seq)
          AND effective_at < before AND seq + 0 > gone AND seq + 0 <= through;
        RETURN;
    END IF;

    debits := 0;
    credits := 0;
    FOR anchor IN
        SELECT * FROM anchors
        WHERE account_id = account AND level = depth
          AND (until_at, until_seq) > (from_at, from_seq)
          AND (until_at, until_seq) <= (to_at, to_seq)
        ORDER BY until_at, until_seq
    LOOP
        IF anchor.until_at < before AND anchor.min_seq > gone AND anchor.max_seq <= through THEN
            debits := debits + anchor.debits;
            credits := credits + anchor.credits;
        ELSIF anchor.max_seq > gone AND anchor.min_seq <= through THEN
            part := stretch_totals(
                account, depth - 1, from_at, from_seq, anchor.until_at, anchor.until_seq,
                before, gone, through);
            debits := debits + part.debits;
            credits := credits + part.credits;
        END IF;
        from_at := anchor.until_at;
        from_seq := anchor.until_seq;
        EXIT WHEN from_at >= before;
    END LOOP;

    -- The end of the statement, which this level does not cover yet.
    IF from_at < before AND (from_at, from_seq) < (to_at, to_seq) THEN
        part := stretch_totals(
            account, depth - 1, from_at, from_seq, to_at, to_seq, before, gone, through);
        debits := debits + part.debits;
        credits := credits + part.credits;
    END IF;
END $$;


-- What the functions below need of an account. On Citus, its whole row has another type.
CREATE TYPE account_state AS (
    id integer, debits numeric, credits numeric,
    last_seq bigint, last_late_seq bigint, last_effective_at timestamptz
);
CREATE VIEW accounts_with_state AS
SELECT *, (id, debits, credits, last_seq, last_late_seq, last_effective_at)::account_state AS state
FROM accounts;


CREATE FUNCTION past_totals(
    account account_state, before timestamptz, gone bigint, through bigint,
    OUT debits numeric, OUT credits numeric
) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    top integer;
    folded bigint := through;
    part record;
BEGIN
    SELECT coalesce(max(level), -1) INTO top FROM anchors WHERE account_id = account.id;
    -- A posting that is not folded yet lies past the last anchor, unless it was back-dated.
    IF top >= 0 THEN
        SELECT least(seq, through) INTO folded FROM followers WHERE name = 'anchors';
        IF account.last_late_seq <= folded THEN
            folded := through;
        END IF;
    END IF;

    part := stretch_totals(account.id, top, '-infinity', 0, 'infinity', 0, before, gone, folded);
    debits := part.debits;
    credits := part.credits;
    IF folded < through THEN
        -- "+ 0" keeps the planner on the short range of seq, and off the account's long history.
        SELECT debits + coalesce(sum(amount) FILTER (WHERE amount > 0), 0),
               credits - coalesce(sum(amount) FILTER (WHERE amount < 0), 0)
        INTO debits, credits
        FROM postings
        WHERE seq > greatest(folded, gone) AND seq <= least(through, account.last_seq)
          AND account_id + 0 = account.id AND effective_at < before;
    END IF;
END $$;
