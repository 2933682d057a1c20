-- After a recorded loss, the names of a seal's files have that loss's number.
ALTER TABLE pruned_files ADD COLUMN after_loss integer NOT NULL DEFAULT 0;
