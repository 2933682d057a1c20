GRANT SELECT, INSERT ON imports, import_windows, zero_openings TO serving_role;
GRANT UPDATE (refused, applied_at, applied_by) ON import_windows TO serving_role;
