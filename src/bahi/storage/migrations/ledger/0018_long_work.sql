-- The latest run of each close, checklist and export, so that any server can show or resume it.
CREATE TABLE long_requests (
    name       text COLLATE "C" PRIMARY KEY,
    run        text NOT NULL,
    renewed_at timestamptz NOT NULL DEFAULT now(),
    progress   bytea NOT NULL,
    position   bytea,  -- From which the next run goes on, if this one is cut short.
    outcome    bytea   -- Null until it ends.
);

ALTER TABLE payout_runs
    ADD examined bigint NOT NULL DEFAULT 0,  -- The accounts that it has read.
    ADD paid_to text COLLATE "C" NOT NULL DEFAULT '',  -- No payout up to this account is planned.
    ADD matched_to text COLLATE "C" NOT NULL DEFAULT '';  -- Up to it, all are as the bank's file.

-- A run may have a few of these among millions that are paid.
CREATE INDEX unpaid_payouts ON payouts (run_id, state, account) WHERE state IN ('skipped', 'returned');

ALTER TABLE nights ADD done bigint NOT NULL DEFAULT 0;  -- The accounts or records of its step.

-- A bank's file that is too large for one request. It comes in parts, and a run then loads it.
CREATE TABLE sent_files (
    id       text COLLATE "C" PRIMARY KEY,
    lines    bigint NOT NULL DEFAULT 0,
    checksum numeric NOT NULL DEFAULT 0,  -- The sum of its lines' hashes.
    is_whole boolean NOT NULL DEFAULT false
);

CREATE TABLE sent_lines (
    file    text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    amount  numeric(38,0) NOT NULL,
    PRIMARY KEY (file, account)
);

ALTER TABLE payout_runs
    ADD sent_file text,  -- Null once it is loaded.
    ADD loaded_to text COLLATE "C" NOT NULL DEFAULT '';
