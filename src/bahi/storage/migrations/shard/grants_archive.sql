GRANT SELECT ON pruned, checkpoints, pruned_commits, pruned_holds, pruned_corrections, pruned_files
    TO serving_role;
GRANT SELECT, INSERT, UPDATE, DELETE ON itemised, pruned_items TO serving_role;
