from datetime import timedelta

from bahi.audit.auditor import Auditor
from bahi.books.ledger import Ledger
from bahi.books.sites import Sites


async def run_pruning(
    ledger: Ledger, auditor: Auditor, sites: Sites, hot_window: timedelta
) -> None:
    pass
