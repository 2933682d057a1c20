-- All that the serving role may do in the ledger's schema. Applied again at every start.
GRANT SELECT ON migrations, ledger, api_keys TO serving_role;
GRANT INSERT, UPDATE (revoked_at, revoked_by) ON api_keys TO serving_role;
GRANT SELECT, INSERT, DELETE ON sessions TO serving_role;
GRANT SELECT ON shards TO serving_role;
GRANT SELECT, INSERT ON owners, places TO serving_role;
GRANT UPDATE (shared) ON places TO serving_role;
GRANT SELECT, INSERT ON first_answers TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE ON long_requests TO serving_role;

-- Banking.
GRANT SELECT, INSERT, UPDATE
    ON transfers, schedules, schedule_attempts, nights, deposits, sandbox_rail_payments
    TO serving_role;
GRANT SELECT, INSERT ON issued_statements TO serving_role;
GRANT SELECT, INSERT, UPDATE ON early_settlements, closures TO serving_role;
GRANT SELECT, INSERT ON gateways TO serving_role;

-- The clock.
GRANT SELECT, UPDATE (confirmed_at) ON clock TO serving_role;

-- Consumer groups' offsets.
GRANT SELECT, INSERT, UPDATE (next_offset) ON consumer_offsets TO serving_role;

-- Dead letters.
GRANT SELECT, INSERT,
    UPDATE (new_id, code, detail, message, status, entry_id, closed_at, closed_by, reason)
    ON dead_letters TO serving_role;

-- General-ledger exports.
GRANT SELECT, INSERT ON gl_exports TO serving_role;

-- Imports.
GRANT SELECT, INSERT ON imports, import_windows, zero_openings TO serving_role;
GRANT UPDATE (refused, applied_at, applied_by) ON import_windows TO serving_role;

-- Payments.
GRANT SELECT, INSERT, UPDATE
    ON payments, refunds, disputes, payout_runs, payouts, provider_positions TO serving_role;
GRANT SELECT, INSERT, UPDATE ON sent_files TO serving_role;
GRANT SELECT, INSERT ON sent_lines TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON provider_messages, sightings, sandbox_intents, sandbox_keys, sandbox_events,
        sandbox_event_log, sandbox_transactions
    TO serving_role;

-- Reconciliation.
GRANT USAGE, SELECT ON SEQUENCE recon_item_ids TO serving_role;
GRANT SELECT ON recon_items, recon_states TO serving_role;
GRANT SELECT, UPDATE ON recon_state TO serving_role;
GRANT SELECT, INSERT ON recon_history TO serving_role;
GRANT SELECT, INSERT, UPDATE (new_lines, is_repeat), DELETE ON recon_statements TO serving_role;
GRANT SELECT, INSERT, UPDATE (batch, batched_by), DELETE ON recon_lines TO serving_role;
GRANT SELECT, INSERT, UPDATE (is_settlement) ON recon_postings TO serving_role;
GRANT SELECT, INSERT, UPDATE ON recon_marks, recon_cases TO serving_role;
GRANT SELECT, INSERT, DELETE ON recon_chunks, recon_matches TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE ON recon_files, recon_open, recon_payouts TO serving_role;

-- Signing keys.
GRANT SELECT, INSERT ON signing_keys TO serving_role;

-- Webhooks and Kafka.
GRANT SELECT, INSERT, UPDATE, DELETE ON webhooks, deliveries TO serving_role;
GRANT SELECT, INSERT, UPDATE (place) ON kafka_topics TO serving_role;
