-- All that the serving role may do in a shard's schema. Applied again at every start.
-- All that the serving role may do in a shard's schema. Applied again at every start.
-- Partitions get nothing: an insert straight into one would skip its parent's guards.

GRANT SELECT ON migrations, ranges, idempotency_keys, links, last_arrivals, accounts_with_state
    TO serving_role;

GRANT SELECT, INSERT
    ON entries, postings, reservations, changes, refusals, currencies, metadata_keys,
        charts, outbox, arrivals
    TO serving_role;

GRANT SELECT, UPDATE (seq, created_at, turn, shards, closed_through, closing_through, policy) ON head
    TO serving_role;
GRANT SELECT, INSERT, UPDATE ON leases, passed_keys TO serving_role;
GRANT SELECT, INSERT, DELETE ON reserves, open_proposals TO serving_role;

GRANT SELECT, INSERT, UPDATE (
    shared, clearing, fx, overdraft_limit, ceiling, status, limits, metadata,
    quarantined, managed_by, clears_within,
    debits, credits, pending_debits, pending_credits, version,
    last_seq, last_late_seq, last_effective_at, tallies
) ON accounts TO serving_role;

-- Derived from the journal, and able to be rebuilt from it.
GRANT SELECT, INSERT, UPDATE, DELETE
    ON holds, open_holds, refund_totals, anchors, metadata_index, followers,
        totals_editions, group_totals
    TO serving_role;

-- Revoked again, since a restore with --no-acl gives them back to everyone.
REVOKE ALL ON FUNCTION extend_journal, forget_keys FROM PUBLIC;
GRANT EXECUTE ON FUNCTION extend_journal, forget_keys TO serving_role;

-- The archive.
GRANT SELECT ON pruned, checkpoints, pruned_commits, pruned_holds, pruned_corrections, pruned_files
    TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE ON itemised, pruned_items TO serving_role;

-- Checks.
GRANT SELECT, INSERT, UPDATE, DELETE ON recounts, patrols, findings TO serving_role;
REVOKE ALL ON FUNCTION restore_claims FROM PUBLIC;
GRANT EXECUTE ON FUNCTION restore_claims TO serving_role;

-- The clock.
GRANT UPDATE (ahead_through) ON head TO serving_role;

-- Monitors.
GRANT SELECT, INSERT, UPDATE (removed_at, removed_by, amount, sampled, crossings) ON monitors
    TO serving_role;
GRANT SELECT, INSERT, DELETE ON crossings TO serving_role;

-- Periods.
GRANT SELECT, INSERT ON day_ends TO serving_role;

-- Seals.
GRANT SELECT, INSERT ON seals TO serving_role;
