-- The second guard, for code that bypasses the writer. A transaction advances the head, then adds
-- records, then their lines; or does all that in one statement. At commit, nothing may be missing.
--
-- Each function pins its search_path, with pg_temp last, or a temporary table could stand in for
-- a real one. None joins two sets without an index: a plan made for 3 rows is reused for 15,000.
-- No query reads both `added` and a table, which Citus cannot do.

CREATE FUNCTION refuse(problem text, seq bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = format('record %s: %s', seq, problem);
END $$;

CREATE FUNCTION refuse_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation
        USING MESSAGE = format('%s is not allowed on %s', TG_OP, TG_TABLE_NAME);
END $$;

-- The serving role lacks these rights anyway. The triggers stop the owner's accidents.
DO $$
DECLARE
    history text;
BEGIN
    FOREACH history IN ARRAY '{entries, postings, reservations, changes, links}'::text[] LOOP
        EXECUTE format(
            'CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON %I
             EXECUTE FUNCTION refuse_rewrite()', history);
    END LOOP;
END $$;
CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON accounts EXECUTE FUNCTION refuse_rewrite();
CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON head EXECUTE FUNCTION refuse_rewrite();


CREATE FUNCTION take_turn() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF NEW.turn <> OLD.turn + 1 THEN
        RAISE serialization_failure USING MESSAGE = 'another writer has advanced the head';
    END IF;
    IF NEW.seq < OLD.seq OR NEW.created_at < OLD.created_at
        OR (NEW.seq > OLD.seq AND NEW.created_at = OLD.created_at)
    THEN
        PERFORM refuse('the head only moves forward', NEW.seq);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER in_turn BEFORE UPDATE OF seq, created_at, turn ON head
    FOR EACH ROW EXECUTE FUNCTION take_turn();


-- When each day that was closed ended, in the ledger's zone. The server says so, because
-- PostgreSQL has time zones of its own, and the two guards must never disagree.
CREATE TABLE day_ends (
    day     date PRIMARY KEY,
    ends_at timestamptz NOT NULL,
    CHECK (ends_at AT TIME ZONE 'UTC' - (day + 1) BETWEEN '-16 hours' AND '16 hours')
);
CREATE INDEX period_changes ON changes (seq) WHERE type LIKE 'period.%';

CREATE FUNCTION closed_through_at(record bigint) RETURNS date
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN (
        SELECT subject ->> 'closed_through' FROM changes
        WHERE type LIKE 'period.%' AND seq <= record ORDER BY seq DESC LIMIT 1);
END $$;

-- Each entry is judged by the periods at its own place: a commit may hold a close or a reopening.
-- A part was admitted by its home. A day that is not listed ends as early as it could in any zone.
CREATE FUNCTION guard_periods(after bigint, through bigint, earliest timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    stretch_end bigint;
    closed date;
    first_open timestamptz;
    wrong bigint;
BEGIN
    WHILE after < through LOOP
        closed := closed_through_at(after);
        SELECT ends_at INTO first_open FROM day_ends WHERE day = closed;
        first_open := coalesce(first_open, (closed + 1 - interval '16 hours') AT TIME ZONE 'UTC');
        SELECT coalesce(min(seq), through) INTO stretch_end FROM changes
        WHERE type LIKE 'period.%' AND seq > after AND seq <= through;

        IF earliest < first_open THEN
            SELECT min(seq) FILTER (WHERE effective_at < first_open AND origin IS NULL) INTO wrong
            FROM entries WHERE seq > after AND seq <= stretch_end;
        END IF;
        IF wrong IS NOT NULL THEN
            PERFORM refuse(format('the books are closed through %s', closed), wrong);
        END IF;
        after := stretch_end;
    END LOOP;
END $$;


-- It only asks what is missing, so a forger gains nothing by having it run early.
CREATE FUNCTION guard_head() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    after bigint := OLD.seq;
    through bigint := NEW.seq;
    stamped timestamptz := NEW.created_at;
    present bigint;
    any_pending boolean;
    earliest timestamptz;
    wrong bigint;
BEGIN
    SELECT count(*), bool_or(type > 'capture'), min(effective_at) INTO present, any_pending, earliest
    FROM (
        SELECT seq, created_at, type, effective_at FROM entries
        UNION ALL SELECT seq, created_at, NULL, NULL FROM changes
    ) AS journal
    WHERE seq > after AND seq <= through AND created_at = stamped;
    IF present <> through - after THEN
        PERFORM refuse('the journal has no gaps, and a record has the time of its head', through);
    END IF;

    -- Only a past day closes, so a commit in which nothing is back-dated asks no more.
    IF earliest < stamped THEN
        PERFORM guard_periods(after, through, earliest);
    END IF;

    SELECT seq INTO wrong FROM entries
    WHERE seq > after AND seq <= through AND type <= 'capture' AND origin IS NULL
    EXCEPT SELECT seq FROM postings WHERE seq > after AND seq <= through;
    IF FOUND THEN
        PERFORM refuse('an entry has postings', wrong);
    END IF;

    IF any_pending THEN
        SELECT seq INTO wrong FROM entries
        WHERE seq > after AND seq <= through AND type IN ('hold', 'void', 'expiry')
        EXCEPT SELECT seq FROM reservations WHERE seq > after AND seq <= through;
        IF FOUND THEN
            PERFORM refuse('a hold, void or expiry has reservations', wrong);
        END IF;
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER complete AFTER UPDATE OF seq ON head INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.seq <> OLD.seq) EXECUTE FUNCTION guard_head();


CREATE FUNCTION claim_keys(keys text[], seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO idempotency_keys
    SELECT key_digest(key), seq FROM (SELECT unnest(keys), unnest(seqs)) AS new (key, seq)
    WHERE key IS NOT NULL;
END $$;

-- As the owner, because the serving role may not write keys and links in any other way.
CREATE FUNCTION guard_entries() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    low bigint;
    high bigint;
    seqs bigint[];
    keys text[];
    all_plain boolean;
    targets text[];
    relations text[];
    times timestamptz[];
BEGIN
    SELECT min(seq), max(seq), array_agg(seq), array_agg(key),
        bool_and(type = 'entry' AND ending IS NULL AND redrives IS NULL)
    INTO low, high, seqs, keys, all_plain FROM added;
    IF low IS NULL THEN
        RETURN NULL;
    END IF;

    IF low < 1 OR (
        SELECT head.seq < high OR EXISTS (
            SELECT seq FROM changes WHERE seq BETWEEN low AND high INTERSECT SELECT unnest(seqs)
        ) FROM head
    ) THEN
        PERFORM refuse('an entry takes the next place in the journal', high);
    END IF;

    PERFORM claim_keys(keys, seqs);
    IF all_plain THEN
        RETURN NULL;
    END IF;

    -- A redrive claims the refused key too, so that at most one attempt posts.
    SELECT array_agg(redrives), array_agg(seq) INTO keys, seqs FROM added;
    PERFORM claim_keys(keys, seqs);

    SELECT array_agg(target_id), array_agg(relation), array_agg(seq), array_agg(created_at)
    INTO targets, relations, seqs, times
    FROM added, LATERAL (VALUES
        ('reversal', type = 'reversal'),
        ('ending', type IN ('void', 'expiry') OR ending IS NOT NULL),
        ('forced capture', type = 'capture' AND forced)
    ) AS once (relation, applies)
    WHERE applies AND origin IS NULL;
    INSERT INTO links SELECT unnest(targets), unnest(relations), unnest(seqs), unnest(times);
    RETURN NULL;
END $$;
CREATE TRIGGER guard AFTER INSERT ON entries
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION guard_entries();


CREATE FUNCTION guard_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    low bigint;
    high bigint;
    seqs bigint[];
    keys text[];
BEGIN
    SELECT min(seq), max(seq), array_agg(seq), array_agg(key) INTO low, high, seqs, keys FROM added;
    IF low < 1 OR high > (SELECT seq FROM head)
        OR EXISTS (SELECT FROM entries WHERE seq = ANY (seqs))
    THEN
        PERFORM refuse('a change takes the next place in the journal', high);
    END IF;
    PERFORM claim_keys(keys, seqs);
    RETURN NULL;
END $$;
CREATE TRIGGER guard AFTER INSERT ON changes
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION guard_changes();


CREATE FUNCTION guard_postings() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    low bigint;
    high bigint;
    ids integer[];
    seqs bigint[];
    times timestamptz[];
    only_currency text;
    currency_of jsonb;
    wrong record;
BEGIN
    SELECT min(seq), max(seq), array_agg(DISTINCT account_id) INTO low, high, ids FROM added;
    SELECT array_agg(seq), array_agg(effective_at) INTO seqs, times FROM entries
    WHERE seq BETWEEN low AND high AND xmin = pg_current_xact_id()::xid AND type <= 'capture';

    SELECT seq, effective_at INTO wrong FROM added EXCEPT SELECT unnest(seqs), unnest(times);
    IF FOUND THEN
        PERFORM refuse('postings come with their entry, and have its effective time', wrong.seq);
    END IF;

    -- Most batches are in one currency, and then no posting need be looked up.
    SELECT min(currency) INTO only_currency FROM accounts WHERE id = ANY (ids)
    HAVING count(*) = cardinality(ids) AND min(currency) = max(currency);
    IF NOT FOUND THEN
        SELECT jsonb_object_agg(id, currency) INTO currency_of FROM accounts WHERE id = ANY (ids);
    END IF;

    -- A NaN makes the sum NaN, which is not 0 either.
    SELECT seq, currency INTO wrong
    FROM (
        SELECT seq, amount, coalesce(only_currency, currency_of ->> account_id::text) FROM added
    ) AS lines (seq, amount, currency)
    GROUP BY seq, currency
    HAVING sum(amount) <> 0 OR bool_or(amount = 0) OR currency IS NULL;
    IF FOUND AND wrong.currency IS NULL THEN
        PERFORM refuse('a posting has an account', wrong.seq);
    ELSIF FOUND THEN
        PERFORM refuse('postings sum to 0 in each currency, and none is 0', wrong.seq);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER guard AFTER INSERT ON postings
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION guard_postings();


CREATE FUNCTION guard_reservations() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    ids integer[];
    seqs bigint[];
    currency_of jsonb;
    wrong bigint;
BEGIN
    SELECT array_agg(DISTINCT seq), array_agg(DISTINCT account_id) INTO seqs, ids FROM added;
    SELECT unnest(seqs) INTO wrong
    EXCEPT
    SELECT seq FROM entries
    WHERE seq = ANY (seqs) AND xmin = pg_current_xact_id()::xid AND type >= 'capture';
    IF FOUND THEN
        PERFORM refuse('reservations come with their entry', wrong);
    END IF;

    SELECT jsonb_object_agg(id, currency) INTO currency_of FROM accounts WHERE id = ANY (ids);
    SELECT seq INTO wrong
    FROM (SELECT *, currency_of ->> account_id::text AS currency FROM added) AS lines
    GROUP BY seq, currency
    HAVING sum(CASE WHEN released THEN -amount ELSE amount END) <> 0
        OR bool_or(amount = 0) OR currency IS NULL;
    IF FOUND THEN
        PERFORM refuse('reservations have accounts, and sum to 0 in each currency', wrong);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER guard AFTER INSERT ON reservations
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION guard_reservations();
