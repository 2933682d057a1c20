GRANT SELECT, INSERT, UPDATE
    ON transfers, schedules, schedule_attempts, nights, deposits, sandbox_rail_payments
    TO serving_role;
GRANT SELECT, INSERT ON issued_statements TO serving_role;
GRANT SELECT, INSERT, UPDATE ON early_settlements, closures TO serving_role;
GRANT SELECT, INSERT ON gateways TO serving_role;
