-- What pruned postings leave open on clearing accounts, by reference. It can be worked out again
-- from the archive, and is for an account that has no row in `itemised`.

CREATE TABLE itemised (
    account_id integer PRIMARY KEY,
    through    bigint NOT NULL  -- Its items count its postings up to this record.
);

CREATE TABLE pruned_items (
    account_id integer NOT NULL REFERENCES itemised ON DELETE CASCADE,
    reference  text COLLATE "C" NOT NULL,  -- Empty for the postings that have none.
    amount     numeric(60, 0) NOT NULL,    -- A debit is positive.
    since      timestamptz NOT NULL,       -- The effective time at which it last left 0.
    PRIMARY KEY (account_id, reference)
);
