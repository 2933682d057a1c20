GRANT SELECT, UPDATE (confirmed_at) ON clock TO serving_role;
