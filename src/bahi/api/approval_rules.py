"""What the capabilities have to say when a proposal is approved.

A request was checked when it was proposed, which may be days ago. The writer judges an entry
afresh, but it cannot judge an instruction, so the capability that would act on one is asked.
"""

from collections.abc import Awaitable, Callable

from bahi.banking import account_rules, closures
from bahi.books.approving import no_longer_fits
from bahi.books.ledger import Books
from bahi.domain.commands import Command, Instruct
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Instruction
from bahi.payments import rulings as payment_rulings
from bahi.payments import unrecorded
from bahi.reconciliation import rulings, running, sources

_CHECKS: dict[str, Callable[[Books, Instruction], Awaitable[None]]] = {
    sources.SET: sources.check_fits,
    **dict.fromkeys(rulings.ACTIONS, rulings.check_fits),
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
    if running.is_concerned_with(command):
        await running.run(books, with_failed=True)
