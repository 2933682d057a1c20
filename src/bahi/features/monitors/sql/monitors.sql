-- name: stop_follower
-- Lock the follower until this transaction ends, so that it passes no record without the new monitor.
INSERT INTO followers (name, seq) VALUES ('monitors', 0)
ON CONFLICT (name) DO UPDATE SET seq = followers.seq

-- name: skip_ahead
-- The follower rests while there are no monitors, and need not read what it missed.
UPDATE followers SET seq = (SELECT seq FROM head)
WHERE name = 'monitors' AND NOT EXISTS (SELECT FROM monitors WHERE removed_at IS NULL)

-- name: account
SELECT *, (SELECT seq FROM head) AS head_seq,
    ARRAY(SELECT reserve::text FROM reserves WHERE strpos(reserve::text, name) > 0) AS reserves
FROM accounts WHERE name = $account

-- name: add
WITH added AS (
    INSERT INTO monitors (
        id, account_id, balance, direction, threshold, created_by,
        since_seq, amount, sampled, crossings
    )
    VALUES (
        $id, $account_id, $balance, $direction, $threshold, $created_by,
        $since_seq, $amount, $sampled, is_past($amount, $direction, $threshold)::integer
    )
    RETURNING *
)
INSERT INTO crossings (monitor_id, number, amount, cause)
SELECT id, crossings, amount, 'creation' FROM added WHERE crossings > 0

-- name: remove
UPDATE monitors SET removed_at = now(), removed_by = $removed_by
WHERE id = $id AND removed_at IS NULL

-- name: monitors
-- One of the next four follows.
SELECT monitors.*, name AS account, currency, CASE
    WHEN removed_at IS NOT NULL THEN 'removed'
    WHEN crossings % 2 = 1 THEN 'crossed'
    ELSE 'armed'
END AS status
FROM monitors JOIN accounts ON accounts.id = account_id

-- name: named
WHERE monitors.id = $id

-- name: of_account
WHERE name = $account AND removed_at IS NULL

-- name: sampled
WHERE sampled AND removed_at IS NULL

-- name: listed
WHERE monitors.id > $after AND removed_at IS NULL
  AND ($prefix::text IS NULL OR is_under(name, $prefix)) AND is_reached(name, $reach)
ORDER BY monitors.id LIMIT $limit

-- name: work
SELECT EXISTS (SELECT FROM monitors WHERE removed_at IS NULL) AS monitors,
    EXISTS (SELECT FROM crossings) AS crossings

-- name: find_crossings
-- Take each monitor's balance through a range of the journal, a record at a time.
WITH effects AS (
    -- A line has no balance once its account is shared.
    SELECT seq, account_id, amount AS posted, 0 AS pending_debits, 0 AS pending_credits,
        0 AS overdraft, false AS shared
    FROM postings WHERE seq > $after AND seq <= $through AND balance_after IS NOT NULL
    UNION ALL
    SELECT seq, account_id, 0, way * greatest(amount, 0), way * greatest(-amount, 0), 0, false
    FROM reservations, LATERAL (SELECT CASE WHEN released THEN -1 ELSE 1 END) AS _ (way)
    WHERE seq > $after AND seq <= $through AND balance_after IS NOT NULL
    UNION ALL
    SELECT seq, account_id, 0, 0, 0,
        coalesce((subject ->> 'overdraft_limit')::numeric, 0) - (
            SELECT coalesce((subject ->> 'overdraft_limit')::numeric, 0) FROM changes AS earlier
            WHERE earlier.account_id = changes.account_id AND earlier.seq < changes.seq
            ORDER BY earlier.seq DESC LIMIT 1
        ),
        subject ->> 'shared' IS NOT NULL
    FROM changes WHERE seq > $after AND seq <= $through AND type = 'account.changed'
), steps AS (
    SELECT monitor.id, direction, threshold, amount AS opening, crossings, seq,
        bool_or(shared) AS shared, bool_or(overdraft <> 0) AS by_overdraft,
        sum(CASE WHEN debit_normal THEN posted ELSE -posted END + CASE balance
            WHEN 'posted' THEN 0
            ELSE overdraft - CASE WHEN debit_normal THEN pending_credits ELSE pending_debits END
        END) AS step
    -- OFFSET keeps the planner from reading the range once for each monitor.
    FROM effects, LATERAL (
        SELECT monitors.*, type IN ('asset', 'expense') AS debit_normal
        FROM monitors JOIN accounts ON accounts.id = monitors.account_id
        WHERE monitors.account_id = effects.account_id AND removed_at IS NULL
          AND since_seq < effects.seq AND NOT sampled
        OFFSET 0
    ) AS monitor
    GROUP BY monitor.id, direction, threshold, amount, crossings, seq
), running AS (
    SELECT *, opening + sum(step) OVER (PARTITION BY id ORDER BY seq) AS amount FROM steps
), judged AS MATERIALIZED (
    SELECT *,
        is_past(amount - step, direction, threshold) <> is_past(amount, direction, threshold)
            AS crosses
    FROM running
), queued AS (
    INSERT INTO crossings (monitor_id, number, amount, cause, seq, crossed_at)
    SELECT id, crossings + row_number() OVER (PARTITION BY id ORDER BY seq), amount,
        CASE WHEN by_overdraft THEN 'overdraft_limit' ELSE 'entry' END, seq, recorded_at(seq)
    FROM judged WHERE crosses ORDER BY seq, id
)
UPDATE monitors
SET amount = amount + moved.step, sampled = moved.shared, crossings = crossings + moved.crossed
FROM (
    SELECT id, sum(step) AS step, bool_or(shared) AS shared, sum(crosses::integer) AS crossed
    FROM judged GROUP BY id
) AS moved
WHERE monitors.id = moved.id

-- name: note_samples
-- A sample counts only if no other server has found a crossing since before it was taken.
WITH crossed AS (
    UPDATE monitors SET crossings = crossings + 1, amount = sample.amount
    FROM unnest($ids::text[], $counts::bigint[], $amounts::numeric[]) AS sample (id, count, amount)
    WHERE monitors.id = sample.id AND crossings = sample.count AND removed_at IS NULL
      AND is_past(sample.amount, direction, threshold) <> (crossings % 2 = 1)
    RETURNING monitors.*
)
INSERT INTO crossings (monitor_id, number, amount, cause)
SELECT id, crossings, amount, 'sample' FROM crossed

-- name: unannounced
SELECT crossings.*, name AS account, currency, balance, direction, threshold, origin
FROM crossings
JOIN monitors ON monitors.id = monitor_id
JOIN accounts ON accounts.id = account_id
LEFT JOIN entries USING (seq)
ORDER BY crossings.id LIMIT $limit

-- name: announced
DELETE FROM crossings WHERE id = ANY ($ids)
