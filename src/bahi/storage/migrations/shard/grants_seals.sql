GRANT SELECT, INSERT ON seals TO serving_role;
