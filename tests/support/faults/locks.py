"""Finding the sessions of a database that a test has made wait."""

WAITING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = $1"
