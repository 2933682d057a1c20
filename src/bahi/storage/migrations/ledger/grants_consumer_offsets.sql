GRANT SELECT, INSERT, UPDATE (next_offset) ON consumer_offsets TO serving_role;
