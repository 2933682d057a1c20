"""Transfers, interest, schedules and the end of the day. It does nothing until a bank is set."""
