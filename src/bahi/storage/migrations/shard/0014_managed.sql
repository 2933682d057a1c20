-- The one owner that may post to an account, such as a bank's interest to its `payable`.
ALTER TABLE accounts ADD COLUMN managed_by text;


-- As before, but the key of a notice is kept for ever. It is the key of a request such as a payment
-- or a transfer, whose id comes from it, so it must never be free for another.
CREATE OR REPLACE FUNCTION forget_keys(after bigint, through bigint, retention interval)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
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
        SELECT seq, created_at, key FROM changes WHERE type <> 'notice.given'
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
