"""What the capabilities have to say when a proposal is approved.

A request was checked when it was proposed, which may be days ago. The writer judges an entry
afresh, but it cannot judge an instruction, so the capability that would act on one is asked.
"""

from collections.abc import Awaitable, Callable

from bahi.domain.commands import Command, Instruct
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Instruction
from bahi.features.banking import account_rules
from bahi.features.banking.closures import closures
from bahi.features.payments.charges import manual_decisions as payment_rulings
from bahi.features.payments.charges import unrecorded
from bahi.features.reconciliation import jobs, sources
from bahi.features.reconciliation.cases import manual_decisions
from bahi.ledger.access.approvals import no_longer_fits
from bahi.ledger.books import Books

_CHECKS: dict[str, Callable[[Books, Instruction], Awaitable[None]]] = {
    sources.SET: sources.check_fits,
    **dict.fromkeys(manual_decisions.ACTIONS, manual_decisions.check_fits),
    **dict.fromkeys(payment_rulings.ACTIONS, payment_rulings.check_fits),
    **dict.fromkeys(unrecorded.ACTIONS, unrecorded.check_fits),
    closures.ACTION: closures.check_fits,
}


async def check(books: Books, command: Command) -> None:
    """Refuse a proposed command that breaks a capability's rule, or that would now do nothing."""
    await account_rules.check(books, command)
    if isinstance(command, Instruct) and (check_fits := _CHECKS.get(command.instruction.action)):
        try:
            await check_fits(books, command.instruction)
        except Refusal as misfit:
            if misfit.code in (Code.UNAVAILABLE, Code.OVERLOADED):
                raise
            raise no_longer_fits(misfit) from None


async def catch_up(books: Books, command: Command) -> None:
    """Run reconciliation for a command of its own, so that what the approver is told is so."""
    if jobs.is_concerned_with(command):
        await jobs.run(books, with_failed=True)
