-- Upkeep that needs the owner's rights, in the narrow forms that the serving role may call.

-- Keep at least half a range of the journal ahead of the head.
CREATE FUNCTION extend_journal() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET lock_timeout = '2s' AS $$
DECLARE
    now_at head;
    first bigint;
    parent text;
    child text;
BEGIN
    SELECT * INTO now_at FROM head;
    LOOP
        SELECT coalesce(max(last_seq), 0) + 1 INTO first FROM ranges;
        EXIT WHEN first > now_at.seq + now_at.range_size / 2 + 1;
        INSERT INTO ranges VALUES (first, first + now_at.range_size - 1) ON CONFLICT DO NOTHING;
        EXIT WHEN NOT FOUND;  -- Another server has just made it.
        FOREACH parent IN ARRAY '{entries, postings, reservations}'::text[] LOOP
            child := parent || '_' || lpad(first::text, 15, '0');
            -- CREATE ... PARTITION OF would stall the writer behind any open reader.
            EXECUTE format('CREATE TABLE %I (LIKE %I INCLUDING DEFAULTS)', child, parent);
            EXECUTE format(
                'ALTER TABLE %I ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)',
                parent, child, first, first + now_at.range_size);
        END LOOP;
    END LOOP;
END $$;
REVOKE ALL ON FUNCTION extend_journal FROM PUBLIC;
SELECT extend_journal();


-- Free the keys of the records in (after, through], and of some refusals, that are old enough.
CREATE FUNCTION forget_keys(after bigint, through bigint, retention interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    cutoff timestamptz := now() - retention;
    -- A day earlier, since a key is used just after it is passed, and by another shard's clock.
    pass_cutoff timestamptz := cutoff - interval '1 day';
    digests bytea[];
BEGIN
    IF retention < interval '35 days' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'keys are kept for at least 35 days';
    END IF;

    SELECT array_agg(digest) INTO digests
    FROM (
        SELECT seq, created_at, unnest(ARRAY[key, redrives]) AS key FROM entries
        UNION ALL
        SELECT seq, created_at, key FROM changes
    ) AS old
    JOIN idempotency_keys AS claim ON digest = key_digest(key) AND claim.seq = old.seq
    WHERE old.seq > after AND old.seq <= through AND created_at < cutoff
      AND NOT starts_with(key, 'bahi:');
    DELETE FROM idempotency_keys WHERE digest = ANY (digests);

    DELETE FROM refusals
    WHERE id IN (SELECT id FROM refusals WHERE NOT starts_with(key, 'bahi:') ORDER BY id LIMIT 20000)
      AND created_at < cutoff;

    SELECT array_agg(digest) INTO digests FROM (
        SELECT digest FROM passed_keys WHERE passed_at < pass_cutoff LIMIT 2 * (through - after)
    ) AS old;
    DELETE FROM passed_keys WHERE digest = ANY (digests) AND passed_at < pass_cutoff;
END $$;
REVOKE ALL ON FUNCTION forget_keys FROM PUBLIC;
