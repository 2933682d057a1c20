"""Those who talk to a ledger: brokers, webhook endpoints, console visitors and busy clients."""
