"""Which accounts a report is about."""

from msgspec import Struct

from bahi.domain.accounts import is_under
from bahi.ledger.totals.groups import PAST_EVERY_NAME, Groups, NameRange, lies_under


class Selection(Struct, frozen=True):
    """The accounts under a prefix that a caller reaches."""

    prefix: str | None
    reach: tuple[str, ...]  # The caller's prefixes. With none, it reaches every account.

    @property
    def roots(self) -> list[str]:
        """The prefixes that hold just these accounts. The empty one holds every account."""
        prefix = self.prefix or ""
        if not self.reach or lies_under(prefix, self.reach):
            return [prefix]
        return [reached for reached in self.reach if not prefix or is_under(reached, prefix)]

    @property
    def bounds(self) -> NameRange:
        """A range that holds all their names, so that a query can keep to part of the index."""
        ends = [f"{root};" if root else PAST_EVERY_NAME for root in self.roots]
        return NameRange(min(self.roots, default=""), max(ends, default=""))

    @property
    def parameters(self) -> dict[str, object]:
        """The selection, as the named parameters of a query."""
        lowest, beyond = self.bounds
        return {"prefix": self.prefix, "reach": self.reach, "lowest": lowest, "beyond": beyond}

    def is_made_of(self, groups: Groups) -> bool:
        """Return whether each group is either all in the selection, or all outside it."""
        return groups.cover(self.roots)

    def holds(self, group: str) -> bool:
        """Return whether all of a group's accounts are in the selection."""
        return lies_under(group, self.roots)
