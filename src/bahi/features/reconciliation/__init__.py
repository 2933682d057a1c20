"""Reconciliation compares the ledger with what providers and banks report.

`uploads` takes in their files, `formats` reads them, `matching` pairs their lines with postings,
and `cases` holds the differences that need a person. `jobs` runs these steps in order.
"""
