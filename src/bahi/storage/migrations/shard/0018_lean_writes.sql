-- A writer keeps accounts in memory for as long as the head's version is its own. So whoever else
-- changes an account raises that version, even with the guards switched off. It does so first,
-- since that is the order in which a writer takes its locks.
CREATE FUNCTION spoil_caches() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE head SET turn = turn + 1 WHERE xmin <> pg_current_xact_id()::xid;
    RETURN NULL;
END $$;
CREATE TRIGGER cached BEFORE UPDATE OR DELETE ON accounts EXECUTE FUNCTION spoil_caches();
ALTER TABLE accounts ENABLE ALWAYS TRIGGER cached;


-- Two guards again, in fewer queries, since a lone entry pays for the start of each.
-- What migration 2 says of them still holds.

CREATE OR REPLACE FUNCTION guard_entries() RETURNS trigger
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

    -- With `+ 0`, the index is searched once for the range, and not once for each entry.
    PERFORM FROM head WHERE low >= 1 AND seq >= high AND NOT EXISTS (
        SELECT FROM changes WHERE seq BETWEEN low AND high AND seq + 0 = ANY (seqs));
    IF NOT FOUND THEN
        PERFORM refuse('an entry takes the next place in the journal', high);
    END IF;

    INSERT INTO idempotency_keys
    SELECT key_digest(key), seq FROM (SELECT unnest(keys), unnest(seqs)) AS new (key, seq)
    WHERE key IS NOT NULL;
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


CREATE OR REPLACE FUNCTION guard_postings() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    ids integer[];
    seqs bigint[];
    times timestamptz[];
    entry_seqs bigint[];
    entry_times timestamptz[];
    are_balanced boolean;
    is_one_currency boolean;
    currency_of jsonb;
    wrong record;
BEGIN
    -- A NaN makes the sum NaN, which is not 0 either.
    SELECT array_agg(seq), array_agg(effective_at), bool_and(is_balanced),
        (SELECT array_agg(DISTINCT account_id) FROM added)
    INTO seqs, times, are_balanced, ids
    FROM (
        SELECT seq, effective_at, sum(amount) = 0 AND bool_and(amount <> 0) AS is_balanced
        FROM added GROUP BY seq, effective_at ORDER BY seq
    ) AS by_entry;

    SELECT array_agg(seq), array_agg(effective_at), (
        SELECT count(*) = cardinality(ids) AND min(currency) = max(currency)
        FROM accounts WHERE id = ANY (ids))
    INTO entry_seqs, entry_times, is_one_currency
    FROM entries
    WHERE seq BETWEEN seqs[1] AND seqs[cardinality(seqs)]
      AND xmin = pg_current_xact_id()::xid AND type <= 'capture';

    -- The lists are the same, unless something is wrong or an entry has no postings here.
    IF (seqs = entry_seqs AND times = entry_times) IS NOT TRUE THEN
        SELECT unnest(seqs) AS seq, unnest(times) INTO wrong
        EXCEPT SELECT unnest(entry_seqs), unnest(entry_times);
        IF FOUND THEN
            PERFORM refuse('postings come with their entry, and have its effective time', wrong.seq);
        END IF;
    END IF;
    IF are_balanced AND is_one_currency THEN
        RETURN NULL;
    END IF;

    SELECT jsonb_object_agg(id, currency) INTO currency_of FROM accounts WHERE id = ANY (ids);
    SELECT seq, currency INTO wrong
    FROM (SELECT seq, amount, currency_of ->> account_id::text AS currency FROM added) AS lines
    GROUP BY seq, currency
    HAVING sum(amount) <> 0 OR bool_or(amount = 0) OR currency IS NULL;
    IF FOUND AND wrong.currency IS NULL THEN
        PERFORM refuse('a posting has an account', wrong.seq);
    ELSIF FOUND THEN
        PERFORM refuse('postings sum to 0 in each currency, and none is 0', wrong.seq);
    END IF;
    RETURN NULL;
END $$;
