-- The last record that was made while the head was in the future. Up to it, a record's
-- `created_at` may not be the time at which it was made.
ALTER TABLE head ADD COLUMN ahead_through bigint NOT NULL DEFAULT 0;
