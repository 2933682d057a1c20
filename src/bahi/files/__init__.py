"""Tables as people save them: CSV, workbooks and JSON Lines."""
