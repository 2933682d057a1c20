GRANT UPDATE (ahead_through) ON head TO serving_role;
