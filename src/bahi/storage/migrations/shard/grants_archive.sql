GRANT SELECT ON pruned, checkpoints, pruned_commits, pruned_holds, pruned_corrections, pruned_files
    TO serving_role;
