-- A batch is one statement: a WITH list of `advance_head` and the parts that it needs.
-- PostgreSQL checks them together at the end. Citus runs and checks them one by one, in order.
-- A part takes its rows as one array for each column, in row order. `@column::type` stands for
-- `unnest($n::type[]) AS column`: in a select list, unlike in FROM, that copies nothing.
-- `@?column` marks one that is seldom used. A batch that uses none of a part's sends none of them.
-- `$now` is the batch's recorded time. An effective time of null means the same, which spares
-- writing and reading it for each row.

-- name: advance_head
-- It fails at once if the head is locked, or is not the one that the batch was decided at, or if
-- anything that was taken on trust is untrue: the guard `in_turn` refuses a version of 0.
-- That is a product, because Citus allows no `now()` in a CASE.
UPDATE head SET seq = $seq, created_at = $now,
    closed_through = $closed_through, closing_through = $closing_through, policy = $policy,
    ahead_through = $ahead_through,
    turn = ($turn::bigint + 1) * (created_at = $last_recorded_at {checks})::integer
WHERE EXISTS (SELECT true FROM head FOR NO KEY UPDATE NOWAIT)
RETURNING turn

-- name: check_standby
AND current_setting('synchronous_standby_names') <> ''
AND EXISTS (SELECT FROM pg_stat_get_wal_senders())

-- name: check_time
-- An estimate may lead by as long as a query takes to arrive, and lag while it waits for its turn.
AND $estimate::timestamptz - now() BETWEEN '-2 seconds' AND '50 milliseconds'

-- name: check_not_refused
AND NOT EXISTS (SELECT FROM refusals WHERE key = ANY ($new_keys::text::text[]))

-- name: check_not_claimed
-- Only the keys that no record of the batch claims. For the others, the primary key does this.
AND NOT EXISTS (
    SELECT FROM idempotency_keys
    WHERE digest = ANY (ARRAY(SELECT key_digest(unnest($unclaimed_keys::text::text[])))))

-- name: check_not_passed
AND NOT EXISTS (
    SELECT FROM passed_keys WHERE digest = ANY (ARRAY(SELECT key_digest(unnest($new_keys::text::text[])))))

-- name: entries
INSERT INTO entries (
    created_at, seq, effective_at, type, forced, principal, key, fingerprint, kind, reference,
    source, metadata, target_id, reason, expires_at, ending, fx, shortfalls, redrives,
    redrive_reason, template, span, origin, by_operator, approver, reason_code
)
SELECT $now, seq, coalesce(effective_at, $now), type, forced, principal, key, fingerprint, kind,
    reference, source, metadata, target_id, reason, expires_at, ending, fx, shortfalls, redrives,
    redrive_reason, template, span, origin, by_operator, approver, reason_code
FROM (
    SELECT @seq::bigint, @effective_at::timestamptz, @type::entry_type, @forced::boolean,
        @principal::text, @key::text, @fingerprint::bytea, @kind::text,
        @reference::text, @?source::json, @metadata::json, @?target_id::text,
        @?reason::text, @?expires_at::timestamptz, @?ending::text, @?fx::json,
        @?shortfalls::json, @?redrives::text, @?redrive_reason::text, @?template::json,
        @?span::json, @?origin::text, @by_operator::boolean, @?approver::text, @?reason_code::text
) AS new

-- name: postings
INSERT INTO postings (seq, account_id, effective_at, version, leg, amount, balance_after)
SELECT seq, account_id, coalesce(effective_at, $now), version, leg, amount, balance_after
FROM (
    SELECT @seq::bigint, @account_id::integer, @effective_at::timestamptz, @version::bigint,
        @leg::smallint, @amount::numeric, @balance_after::numeric
) AS new

-- name: reservations
INSERT INTO reservations (seq, account_id, version, leg, released, amount, balance_after)
SELECT @seq::bigint, @account_id::integer, @version::bigint, @leg::smallint,
    @released::boolean, @amount::numeric, @balance_after::numeric

-- name: changes
INSERT INTO changes (
    created_at, seq, account_id, type, principal, key, fingerprint, subject, origin, by_operator,
    approver
)
SELECT $now, @seq::bigint, @account_id::integer, @type::text, @principal::text, @key::text,
    @fingerprint::bytea, @subject::json, @origin::text, @by_operator::boolean, @approver::text

-- name: open_proposals
INSERT INTO open_proposals (seq) SELECT @seq::bigint

-- name: refusals
INSERT INTO refusals (created_at, key, fingerprint, code, detail, principal, movement, redrives, facts)
SELECT $now, @key::text, @fingerprint::bytea, @code::text, @detail::text, @principal::text,
    @movement::json, @redrives::text, @facts::json

-- name: counters
UPDATE accounts
SET debits = new.debits, credits = new.credits,
    pending_debits = new.pending_debits, pending_credits = new.pending_credits,
    version = new.version, last_seq = new.last_seq, last_late_seq = new.last_late_seq,
    last_effective_at = new.last_effective_at, tallies = new.tallies
FROM (
    SELECT @id::integer, @debits::numeric, @credits::numeric, @pending_debits::numeric,
        @pending_credits::numeric, @version::bigint, @last_seq::bigint,
        @last_late_seq::bigint, @last_effective_at::timestamptz, @tallies::json
) AS new
WHERE accounts.id = new.id

-- name: accounts
-- Accounts that were opened or changed, with their counters: a statement updates a row only once.
INSERT INTO accounts (
    created_at, id, shard, opened_seq, name, type, currency, owner, shared, clearing, fx,
    overdraft_limit, ceiling, status, limits, clears_within, quarantined, managed_by, metadata,
    debits, credits, pending_debits, pending_credits,
    version, last_seq, last_late_seq, last_effective_at, tallies
)
SELECT $now, @id::integer, @shard::smallint, @opened_seq::bigint,
    @name::text, @type::text, @currency::text, @owner::text,
    @shared::boolean, @clearing::boolean, @fx::boolean, @overdraft_limit::numeric,
    @ceiling::numeric, @status::text, @limits::json, @clears_within::integer,
    @quarantined::boolean, @managed_by::text, @metadata::json,
    @debits::numeric, @credits::numeric, @pending_debits::numeric,
    @pending_credits::numeric, @version::bigint, @last_seq::bigint,
    @last_late_seq::bigint, @last_effective_at::timestamptz, @tallies::json
ON CONFLICT (id) DO UPDATE
SET shared = excluded.shared, clearing = excluded.clearing, fx = excluded.fx,
    overdraft_limit = excluded.overdraft_limit, ceiling = excluded.ceiling,
    status = excluded.status, limits = excluded.limits, metadata = excluded.metadata,
    clears_within = excluded.clears_within, quarantined = excluded.quarantined,
    managed_by = excluded.managed_by,
    debits = excluded.debits, credits = excluded.credits,
    pending_debits = excluded.pending_debits, pending_credits = excluded.pending_credits,
    version = excluded.version, last_seq = excluded.last_seq,
    last_late_seq = excluded.last_late_seq, last_effective_at = excluded.last_effective_at,
    tallies = excluded.tallies

-- name: currencies
INSERT INTO currencies (code, scale) SELECT @code::text, @scale::smallint

-- name: metadata_keys
INSERT INTO metadata_keys (name) SELECT @name::text

-- name: charts
INSERT INTO charts (version, seq) SELECT @version::integer, @seq::bigint

-- name: holds
INSERT INTO holds (seq, id, status, expires_at, authorised, captured, ended_by, forced)
SELECT @seq::bigint, @id::text, @status::text, @expires_at::timestamptz,
    @authorised::json, @captured::json, @ended_by::text, @forced::boolean
ON CONFLICT (seq) DO UPDATE
SET status = excluded.status, expires_at = excluded.expires_at, authorised = excluded.authorised,
    captured = excluded.captured, ended_by = excluded.ended_by, forced = excluded.forced

-- name: opened_holds
INSERT INTO open_holds (account_id, seq)
SELECT @account_id::integer, @seq::bigint

-- name: ended_holds
DELETE FROM open_holds USING (SELECT @account_id::integer, @seq::bigint) AS ended
WHERE open_holds.account_id = ended.account_id AND open_holds.seq = ended.seq

-- name: refund_totals
INSERT INTO refund_totals (seq, refunded) SELECT @seq::bigint, @refunded::json
ON CONFLICT (seq) DO UPDATE SET refunded = excluded.refunded

-- name: outbox
INSERT INTO outbox (created_at, shard, seq) SELECT $now, @shard::smallint, @seq::bigint

-- name: arrivals
INSERT INTO arrivals (source, source_seq, decided_at, seq)
SELECT @source::smallint, @source_seq::bigint, @decided_at::timestamptz, @seq::bigint

-- name: reserves
INSERT INTO reserves (saga, home, deadline, key, pins, reserve)
SELECT @saga::text, @home::smallint, @deadline::timestamptz, @key::text, @pins::boolean, @reserve::json

-- name: ended_reserves
DELETE FROM reserves WHERE saga = ANY (ARRAY(SELECT @saga::text))

-- name: passed_keys
INSERT INTO passed_keys (passed_at, digest, shard, passes)
SELECT CASE WHEN for_ever OR starts_with(key, 'bahi:') THEN 'infinity' ELSE $now::timestamptz END,
    key_digest(key), shard, passes
FROM (SELECT @key::text, @shard::smallint, @passes::integer, @for_ever::boolean) AS new
ON CONFLICT (digest) DO UPDATE
SET passed_at = greatest(passed_keys.passed_at, excluded.passed_at),
    shard = excluded.shard, passes = excluded.passes
