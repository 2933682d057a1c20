"""Reading the books: accounts, balances, entries, statements and reports, now and as they were."""
