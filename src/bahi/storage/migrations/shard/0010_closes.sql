-- The notices that hold the hash of each period's signed close.
CREATE INDEX signed_closes ON changes (seq)
    WHERE type = 'notice.given' AND starts_with(key, 'bahi:close:');
