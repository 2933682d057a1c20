"""Reads tables as people save them: CSV, workbooks and JSON Lines. Start at `table`."""
