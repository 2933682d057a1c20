-- name: waits_for_standby
SELECT current_setting('synchronous_standby_names') <> ''

-- name: has_standby
-- Only a role that monitors can see which standby is synchronous. Any can see that there is none.
SELECT current_setting('synchronous_standby_names') <> ''
    AND EXISTS (SELECT FROM pg_stat_get_wal_senders())

-- name: version
SELECT turn FROM head

-- name: barrier
-- Makes a commit wait for the standby. No time-out ends that wait, so each of these three takes a
-- lock first. Only its holder can be stuck in the wait, and the others can time out.
SELECT pg_advisory_xact_lock(x'62616869'::integer, 2), pg_logical_emit_message(true, 'bahi', '')

-- name: barrier_alone
SELECT pg_advisory_xact_lock(x'62616869'::integer, 1), pg_logical_emit_message(true, 'bahi', '')

-- name: barrier_in_lane
SELECT pg_advisory_xact_lock_shared(x'62616869'::integer, 1),
    pg_advisory_xact_lock(x'62616869'::integer, 100 + {lane}),
    pg_logical_emit_message(true, 'bahi', '')
