GRANT SELECT, INSERT, UPDATE, DELETE ON recounts, patrols, findings TO serving_role;

REVOKE ALL ON FUNCTION restore_claims FROM PUBLIC;
GRANT EXECUTE ON FUNCTION restore_claims TO serving_role;
