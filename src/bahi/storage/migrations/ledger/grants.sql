-- All that the serving role may do in the ledger's schema. Applied again at every start.
GRANT SELECT ON migrations, ledger, api_keys TO serving_role;
GRANT INSERT, UPDATE (revoked_at, revoked_by) ON api_keys TO serving_role;
GRANT SELECT, INSERT, DELETE ON sessions TO serving_role;
GRANT SELECT ON shards TO serving_role;
GRANT SELECT, INSERT ON owners, places TO serving_role;
GRANT UPDATE (shared) ON places TO serving_role;
GRANT SELECT, INSERT ON first_answers TO serving_role;
