"""What payments, refunds, disputes and payouts say of their entries, for `bahi verify`."""

from bahi.storage.postgres import queries

CLAIMS = queries.load(__file__)
