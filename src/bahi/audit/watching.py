from bahi.audit.auditor import Auditor
from bahi.books.ledger import Ledger


async def run_checks(ledger: Ledger, auditor: Auditor) -> None:
    pass
