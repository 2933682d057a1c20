-- name: connection_limits
-- Each limit, with a name for what it covers. Databases of one PostgreSQL share its start time.
SELECT pg_postmaster_start_time()::text AS scope, least(
    current_setting('max_connections')::integer
        - current_setting('superuser_reserved_connections')::integer,
    (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = current_user)
) AS allowed
UNION ALL
SELECT concat(pg_postmaster_start_time(), ' ', datname), datconnlimit
FROM pg_database WHERE datname = current_database() AND datconnlimit >= 0
