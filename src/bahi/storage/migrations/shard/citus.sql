-- Applied at every start, in a database that has Citus.
-- It calls these on a worker, whose session lacks our search_path, and makes no generic plans.

ALTER FUNCTION recorded_at SET search_path = own_schema, pg_temp;
ALTER FUNCTION totals SET search_path = own_schema, pg_temp;
ALTER FUNCTION last_account_at SET search_path = own_schema, pg_temp;
ALTER FUNCTION seq_before SET search_path = own_schema, pg_temp;
ALTER FUNCTION seq_before RESET plan_cache_mode;
ALTER FUNCTION past_totals RESET plan_cache_mode;
