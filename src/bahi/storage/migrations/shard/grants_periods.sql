GRANT SELECT, INSERT ON day_ends TO serving_role;
