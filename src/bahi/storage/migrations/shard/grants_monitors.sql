GRANT SELECT, INSERT, UPDATE (removed_at, removed_by, amount, sampled, crossings) ON monitors
    TO serving_role;
GRANT SELECT, INSERT, DELETE ON crossings TO serving_role;
