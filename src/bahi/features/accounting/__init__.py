"""Reports to accountants: the daily export to a general ledger, and the safeguarding report."""
