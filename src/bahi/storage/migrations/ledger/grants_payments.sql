GRANT SELECT, INSERT, UPDATE
    ON payments, refunds, disputes, payout_runs, payouts, provider_positions TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON provider_messages, sightings, sandbox_intents, sandbox_keys, sandbox_events,
        sandbox_event_log, sandbox_transactions
    TO serving_role;
