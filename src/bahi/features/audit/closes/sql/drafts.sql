-- For SQLite.

-- name: tables
CREATE TABLE IF NOT EXISTS state (only_row integer PRIMARY KEY, value blob NOT NULL);
CREATE TABLE IF NOT EXISTS pieces (
    currency text, first_account text, lines blob NOT NULL, PRIMARY KEY (currency, first_account)
);

-- name: state
SELECT value FROM state

-- name: clear
DELETE FROM pieces

-- name: begin
INSERT OR REPLACE INTO state VALUES (1, :new)

-- name: advance
UPDATE state SET value = :new WHERE value = :old

-- name: add
INSERT INTO pieces VALUES (?, ?, ?)

-- name: lines
SELECT lines FROM pieces ORDER BY currency, first_account
