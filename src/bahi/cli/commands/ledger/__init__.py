"""The commands for accounts, entries, reports and administration."""
