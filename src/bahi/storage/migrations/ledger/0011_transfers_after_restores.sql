ALTER TABLE transfers
    ADD cancelled_at timestamptz,
    ADD retries integer NOT NULL DEFAULT 0,  -- Days on which a scheduled one has been tried again.
    ADD paid_amount numeric(38, 0),  -- What the network took, by its first settlement line.
    ADD difference_id text,  -- The entry for what that differs from `amount` by.
    ADD difference_return_id text;  -- And the one that takes it back after a return.

-- Ids are derived from keys, so they do not sort by age.
DROP INDEX transfers_by_payer, transfers_by_payee, unapplied_transfers, transfers_by_state,
    transfers_to_hand_out;
CREATE INDEX transfers_by_age ON transfers (created_at, id);
CREATE INDEX transfers_by_payer ON transfers (payer, created_at, id);
CREATE INDEX transfers_by_payee ON transfers (payee, created_at, id);
CREATE INDEX unapplied_transfers ON transfers (created_at, id) WHERE is_unapplied;
CREATE INDEX transfers_by_state ON transfers (state, created_at, id) WHERE state <> 'completed';
CREATE INDEX transfers_to_hand_out ON transfers (rail, hand_out_at, created_at)
    WHERE hand_out_at IS NOT NULL;
CREATE INDEX schedules_by_age ON schedules (created_at, id);

-- Settlements of ids that no transfer has. After a restore, the transfer may be ordered again.
CREATE TABLE early_settlements (
    rail         text NOT NULL,
    id           text COLLATE "C" NOT NULL,
    amount       numeric(38, 0),  -- Null: a gross rail settled it by its status.
    cycle        text NOT NULL,
    return_cycle text,
    PRIMARY KEY (rail, id)
);

-- The principals that collect from each rail. Only they can know that its network rejected a payment.
CREATE TABLE gateways (
    rail      text NOT NULL,
    principal text NOT NULL,
    PRIMARY KEY (rail, principal)
);
