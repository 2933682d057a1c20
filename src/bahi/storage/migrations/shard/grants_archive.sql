GRANT SELECT ON pruned, checkpoints TO serving_role;
