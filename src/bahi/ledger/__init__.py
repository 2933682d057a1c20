"""The ledger on its database: the one writer, the reads, and the work behind them."""
