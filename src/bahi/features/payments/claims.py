"""What payments, refunds, disputes and payouts say of their entries, for `bahi verify`."""

from bahi.storage import queries

CLAIMS = queries.load("bahi.payments", "claims")
