from datetime import timedelta

from bahi.audit.auditor import Auditor
from bahi.books.ledger import Ledger


async def run_sealing(ledger: Ledger, auditor: Auditor, interval: timedelta) -> None:
    pass
