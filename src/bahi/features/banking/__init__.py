"""Runs a bank's transfers, interest, schedules and end of day, once a bank has been set up."""
