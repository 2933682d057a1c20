GRANT SELECT, INSERT, UPDATE ON payments, refunds, disputes, payout_runs, payouts TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON provider_messages, sandbox_intents, sandbox_keys, sandbox_events, sandbox_transactions
    TO serving_role;
