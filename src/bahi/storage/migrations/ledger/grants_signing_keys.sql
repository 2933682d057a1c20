GRANT SELECT, INSERT ON signing_keys TO serving_role;
