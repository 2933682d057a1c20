"""Ends a day: accrues and pays interest, charges fees, runs schedules and issues statements."""
