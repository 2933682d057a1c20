GRANT SELECT, INSERT, UPDATE (new_id, code, detail, status, entry_id, closed_at, closed_by, reason)
    ON dead_letters TO serving_role;
