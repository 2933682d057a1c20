-- name: lock_head
-- This locks the head, and spoils every plan that a writer has made from the rows as they were.
BEGIN;
SET LOCAL idle_in_transaction_session_timeout = '5s';
UPDATE head SET turn = turn + 1;

-- name: restore_claims
SELECT restore_claims($low)

-- name: take_anchors
SELECT seq FROM followers WHERE name = 'anchors' FOR UPDATE

-- name: drop_anchors
DELETE FROM anchors WHERE account_id = $id

-- name: retire_totals
-- Reports then add up accounts, until a server has built the totals again.
UPDATE totals_editions SET is_retired = true

-- name: quarantined
SELECT id, name FROM accounts WHERE quarantined
