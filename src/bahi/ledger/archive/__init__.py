"""Reading the records that were pruned from PostgreSQL, in the Parquet files of their seals."""
