-- Every server looks here for an operator's word that a jump of the clock was real.
CREATE TABLE clock (
    only_row     boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    confirmed_at timestamptz  -- What the database's clock read when it was last confirmed.
);
INSERT INTO clock DEFAULT VALUES;

-- Make due at once whatever a clock that was ahead has put off: steps that were to be tried or
-- tried again, transfers for the gateway, and webhooks. A step that asked for a wait keeps it.
CREATE FUNCTION bring_back_retries() RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    work regclass;
BEGIN
    FOR work IN
        SELECT attrelid FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE attname = 'waiting_since' AND relname <> 'steps' AND relkind = 'r'
          AND relnamespace = current_schema()::regnamespace
    LOOP
        EXECUTE format($update$
            UPDATE %s SET due_at = now(), claimed_until = NULL, waiting_since = NULL, turn = turn + 1
            WHERE due_at > now() + interval '10 minutes' AND isfinite(due_at)
              AND (tries > 0 OR due_at <= coalesce((history -> -1 ->> 'at')::timestamptz, due_at))
        $update$, work);
    END LOOP;
    UPDATE transfers SET hand_out_at = now() WHERE hand_out_at > now() + interval '1 day';
    UPDATE deliveries SET due_at = now()
    WHERE state = 'pending' AND due_at > now() + interval '1 day';
END $$;
