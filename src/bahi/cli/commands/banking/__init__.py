"""The commands of a bank: its settings, transfers, schedules and end-of-day runs."""
