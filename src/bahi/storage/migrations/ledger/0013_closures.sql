-- Closing a customer's account. Each round stores its entries before it posts them.
CREATE TABLE closures (
    id             text COLLATE "C" PRIMARY KEY,
    account        text COLLATE "C" NOT NULL,
    payee          text COLLATE "C" NOT NULL,  -- Takes what is left.
    currency       text NOT NULL,
    ruling_seq     bigint,  -- Of the journal's record, if it needed approval.
    step           text NOT NULL DEFAULT 'wait',
    round          integer NOT NULL DEFAULT 0,  -- Money that arrives meanwhile calls for another.
    plan           json,  -- Of that round.
    interest       numeric(60, 0) NOT NULL DEFAULT 0,  -- Before tax.
    withheld       numeric(60, 0) NOT NULL DEFAULT 0,
    moved          numeric(60, 0) NOT NULL DEFAULT 0,
    entry_ids      text[] NOT NULL DEFAULT '{}',
    refusal        text,  -- The code with which it stopped.
    reason         text,
    created_at     timestamptz NOT NULL DEFAULT now(),
    created_by     text NOT NULL,
    LIKE steps INCLUDING DEFAULTS
);
CREATE INDEX due_closures ON closures (due_at) WHERE due_at IS NOT NULL;
CREATE UNIQUE INDEX closures_under_way ON closures (account) WHERE step <> 'done';
CREATE INDEX closures_by_account ON closures (account, created_at);
CREATE INDEX approved_closures ON closures (ruling_seq) WHERE ruling_seq IS NOT NULL;

-- Whole minor units that a closure has booked for days which the nights have yet to accrue.
ALTER TABLE deposits ADD ahead numeric(60, 0) NOT NULL DEFAULT 0;

-- On the statement of a closed and empty account: its debits plus its credits, ever.
ALTER TABLE issued_statements ADD final_moved numeric(61, 0);
