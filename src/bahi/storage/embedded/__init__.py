"""The PostgreSQL that Bahi runs in its data folder when it is given no database."""
