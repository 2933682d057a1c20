-- The second guard, for code that bypasses the writer. A record, its lines and the head's advance
-- must arrive in one statement, at whose end these triggers see all of it.
--
-- Each function pins its search_path, with pg_temp last, or a temporary table could stand in for
-- a real one. None joins two sets without an index: a plan made for 3 rows is reused for 15,000.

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
    RETURN NEW;
END $$;
CREATE TRIGGER in_turn BEFORE UPDATE OF seq, created_at, turn ON head
    FOR EACH ROW EXECUTE FUNCTION take_turn();


CREATE FUNCTION guard_head() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF NEW.seq < OLD.seq OR NEW.created_at <= OLD.created_at THEN
        PERFORM refuse('the head only moves forward', NEW.seq);
    END IF;
    IF NEW.seq - OLD.seq <> (
        SELECT count(*)
        FROM (SELECT seq, created_at FROM entries UNION ALL SELECT seq, created_at FROM changes) r
        WHERE seq > OLD.seq AND seq <= NEW.seq AND created_at = NEW.created_at
    ) THEN
        PERFORM refuse('the journal has no gaps, and a record has the time of its head', NEW.seq);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER gapless AFTER UPDATE OF seq, created_at, turn ON head
    FOR EACH ROW EXECUTE FUNCTION guard_head();


-- As the owner, because the serving role may not write keys and links in any other way.
CREATE FUNCTION guard_entries() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    low bigint;
    high bigint;
    all_plain boolean;
    wrong bigint;
BEGIN
    SELECT min(seq), max(seq), bool_and(type = 'entry' AND ending IS NULL AND redrives IS NULL)
    INTO low, high, all_plain FROM added;
    IF low IS NULL THEN
        RETURN NULL;
    END IF;

    IF high > (SELECT seq FROM head) OR EXISTS (
        SELECT seq FROM changes WHERE seq BETWEEN low AND high INTERSECT SELECT seq FROM added
    ) THEN
        PERFORM refuse('an entry takes the next place in the journal', high);
    END IF;

    SELECT seq INTO wrong FROM added WHERE type <= 'capture' AND origin IS NULL
    EXCEPT SELECT seq FROM postings WHERE seq BETWEEN low AND high;
    IF FOUND THEN
        PERFORM refuse('an entry has postings', wrong);
    END IF;

    INSERT INTO idempotency_keys SELECT key_digest(key), seq FROM added WHERE key IS NOT NULL;
    IF all_plain THEN
        RETURN NULL;
    END IF;

    SELECT seq INTO wrong FROM added WHERE type IN ('hold', 'void', 'expiry')
    EXCEPT SELECT seq FROM reservations WHERE seq BETWEEN low AND high;
    IF FOUND THEN
        PERFORM refuse('a hold, void or expiry has reservations', wrong);
    END IF;

    -- A redrive claims the refused key too, so that at most one attempt posts.
    INSERT INTO idempotency_keys
    SELECT key_digest(redrives), seq FROM added WHERE redrives IS NOT NULL;

    INSERT INTO links
    SELECT target_id, relation, seq, created_at
    FROM added, LATERAL (VALUES
        ('reversal', type = 'reversal'),
        ('ending', type IN ('void', 'expiry') OR ending IS NOT NULL),
        ('forced capture', type = 'capture' AND forced)
    ) AS once (relation, applies)
    WHERE applies AND origin IS NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER guard AFTER INSERT ON entries
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION guard_entries();


CREATE FUNCTION guard_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    wrong bigint;
BEGIN
    SELECT seq INTO wrong FROM added
    WHERE seq NOT BETWEEN 1 AND (SELECT seq FROM head)
       OR (SELECT true FROM entries WHERE entries.seq = added.seq);
    IF FOUND THEN
        PERFORM refuse('a change takes the next place in the journal', wrong);
    END IF;
    INSERT INTO idempotency_keys SELECT key_digest(key), seq FROM added WHERE key IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER guard AFTER INSERT ON changes
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION guard_changes();


CREATE FUNCTION guard_postings() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    wrong record;
    only_currency text;
BEGIN
    SELECT seq, effective_at INTO wrong FROM added
    EXCEPT
    SELECT seq, effective_at FROM entries
    WHERE seq BETWEEN (SELECT min(seq) FROM added) AND (SELECT max(seq) FROM added)
      AND xmin = pg_current_xact_id()::xid AND type <= 'capture';
    IF FOUND THEN
        PERFORM refuse('postings come with their entry, and have its effective time', wrong.seq);
    END IF;

    -- Most batches are in one currency, and then an account is read once, not once a posting.
    SELECT min(currency) INTO only_currency
    FROM (
        SELECT (SELECT currency FROM accounts WHERE id = account_id) FROM added GROUP BY account_id
    ) AS touched
    HAVING count(currency) = count(*) AND min(currency) = max(currency);

    -- A NaN makes the sum NaN, which is not 0 either.
    SELECT seq, currency INTO wrong
    FROM (
        SELECT seq, amount,
            coalesce(only_currency, (SELECT currency FROM accounts WHERE id = account_id))
        FROM added OFFSET 0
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
    wrong bigint;
BEGIN
    SELECT seq INTO wrong FROM added
    EXCEPT
    SELECT seq FROM entries
    WHERE seq BETWEEN (SELECT min(seq) FROM added) AND (SELECT max(seq) FROM added)
      AND xmin = pg_current_xact_id()::xid AND type >= 'capture';
    IF FOUND THEN
        PERFORM refuse('reservations come with their entry', wrong);
    END IF;

    SELECT seq INTO wrong
    FROM (
        SELECT *, (SELECT currency FROM accounts WHERE id = account_id) FROM added OFFSET 0
    ) AS lines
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
