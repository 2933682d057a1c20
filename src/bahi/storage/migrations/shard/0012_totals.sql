-- An account's posted totals: effective before `before`, as known at the record `through`.
-- Strays count too: parts that arrived after it, of entries that other shards had already decided.
--
-- `archived` is null unless records have been pruned, and then speaks for them:
--     {"through": SEQ, "from_checkpoints": BOOLEAN, "add": {ACCOUNT_ID: [DEBITS, CREDITS], ...}}
--
-- It is plain SQL, so that PostgreSQL plans it into its caller. Most accounts are too quiet to have
-- anchors, and for those a report calls no function, which would cost more than their postings do.
-- Its plan must not hang on statistics: where a few busy accounts fill a table, EXISTS or "=" would
-- scan it all for each quiet one. `max`, BETWEEN and "+ 0" each leave only the index that suits.
CREATE FUNCTION totals(
    account account_state, before timestamptz, through bigint, strays bigint[], archived jsonb
) RETURNS TABLE (debits numeric, credits numeric) LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(part.debits), 0), coalesce(sum(part.credits), 0)
    FROM (
        SELECT coalesce((archived -> 'through')::bigint, 0) AS gone, CASE
            WHEN account.last_seq = 0 OR before = '-infinity' THEN 'nothing'
            WHEN account.last_seq <= through AND account.last_effective_at < before THEN 'counters'
            WHEN (SELECT max(level) FROM anchors WHERE account_id = account.id) >= 0 THEN 'anchors'
            ELSE 'postings'
        END AS source
        OFFSET 0
    ) AS _, LATERAL (
        SELECT account.debits, account.credits WHERE source = 'counters'
        UNION ALL
        SELECT * FROM past_totals(account, before, gone, through) WHERE source = 'anchors'
        UNION ALL
        SELECT greatest(amount, 0), greatest(-amount, 0) FROM postings
        WHERE source = 'postings' AND account_id BETWEEN account.id AND account.id
          AND effective_at < before AND seq + 0 > gone AND seq + 0 <= through
        UNION ALL
        SELECT greatest(amount, 0), greatest(-amount, 0) FROM postings
        WHERE strays <> '{}' AND account.last_seq > through
          AND seq = ANY (strays) AND seq > gone
          AND account_id + 0 = account.id AND effective_at < before
        UNION ALL
        SELECT checkpoints.debits, checkpoints.credits FROM checkpoints
        WHERE source IN ('anchors', 'postings') AND gone > 0
          AND (archived -> 'from_checkpoints')::boolean AND account_id = account.id
        UNION ALL
        SELECT (archived #> ARRAY['add', account.id::text, '0'])::numeric,
               (archived #> ARRAY['add', account.id::text, '1'])::numeric
        WHERE source IN ('anchors', 'postings') AND gone > 0
    ) AS part (debits, credits)
$$;
