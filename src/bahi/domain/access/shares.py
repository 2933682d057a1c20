"""Limits each caller's share of something scarce, so that no caller can shut the others out."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bahi.domain.errors import Code, Fault

# Whom a share belongs to: an API key, a console's principal, the strangers, or the ledger itself.
Holder = Hashable

STRANGERS: Holder = "strangers"  # All callers that have shown no valid key.

# The tasks that a request starts inherit its holder. Background work has None.
HOLDER: ContextVar[Holder] = ContextVar("holder", default=None)


class Shares:
    """Counts what each holder has. A holder may take more while it has less than is still free.

    The capacity is twice the limit. So the first holder can take the whole limit, a second one
    half as much, and a third a quarter, and each leaves something for the next.
    """

    def __init__(self, limit: int, what: str) -> None:
        self.total = 0
        self._capacity = 2 * limit
        self._what = what
        self._held: dict[Holder, int] = {}

    def check_room(self, holder: Holder, amount: int = 0) -> None:
        """Refuse a holder that has its share, or that would pass it by taking the amount.

        A holder that has nothing is refused only if nothing is free, so any one request can fit.
        """
        held, free = self._held.get(holder, 0), self._capacity - self.total
        if held >= free or (held and held + amount > free - amount):
            detail = f"this caller has its whole share of {self._what}; nothing happened"
            raise Fault(Code.OVERLOADED, detail)

    def add(self, holder: Holder, amount: int) -> None:
        """Count an amount as held. A negative one gives it back."""
        self.total += amount
        if held := self._held.get(holder, 0) + amount:
            self._held[holder] = held
        else:
            self._held.pop(holder, None)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold one place for the current caller, or refuse it."""
        holder = HOLDER.get()
        self.check_room(holder)
        self.add(holder, 1)
        try:
            yield
        finally:
            self.add(holder, -1)
