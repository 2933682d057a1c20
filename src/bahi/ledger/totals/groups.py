"""Divides account names into the groups that have totals.

A prefix `a` has two groups: `a:` for the names that go on from it, and `a` for the account of that
very name. An account is in the group with the longest name that fits, or else in `OTHERS`.
"""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from bahi.domain.accounts import is_under
from bahi.domain.templating.model import Chart

OTHERS = ""
PAST_EVERY_NAME = "~"


class NameRange(NamedTuple):
    """The names from one, and up to but not including another."""

    start: str
    until: str


class Groups:
    """The groups of some prefixes. Whatever is above one of the prefixes must be among them too."""

    def __init__(self, prefixes: Iterable[str]) -> None:
        self.prefixes = frozenset(prefixes)
        ranges = [range_of(prefix + end) for prefix in self.prefixes for end in ("", ":")]
        # From one of these up to the next, all names are in one group. SQL bisects them too.
        self.starts = sorted({"", *(bound for names in ranges for bound in names)})
        self.names = [self._group_from(start) for start in self.starts]

    def group_of(self, account: str) -> str:
        """Return the name of an account's group."""
        return self.names[bisect_right(self.starts, account) - 1]

    def cover(self, prefixes: Iterable[str]) -> bool:
        """Return whether each of these prefixes is made up of whole groups."""
        return all(not prefix or prefix in self.prefixes for prefix in prefixes)

    def ranges_of(self, groups: set[str]) -> list[NameRange]:
        """Return, in order, the ranges of names that are in these groups."""
        untils = [*self.starts[1:], PAST_EVERY_NAME]
        return [
            NameRange(start, until)
            for start, until, name in zip(self.starts, untils, self.names, strict=True)
            if name in groups
        ]

    def _group_from(self, start: str) -> str:
        if start in self.prefixes:
            return start
        while ":" in start:
            start = start.rpartition(":")[0]
            if start in self.prefixes:
                return f"{start}:"
        return OTHERS


def range_of(name: str) -> NameRange:
    """Return the names that go on from `a:`, or else the range that holds only the name `a`."""
    return NameRange(name, f"{name[:-1]};" if name.endswith(":") else f"{name} ")


def lies_under(group: str, prefixes: Iterable[str]) -> bool:
    """Return whether a group is under any of the prefixes. The empty prefix is above them all."""
    return any(not prefix or is_under(group, prefix) for prefix in prefixes)


def prefixes_of(chart: Chart) -> set[str]:
    """Return what comes before each pattern's first placeholder, and the prefixes above that."""
    prefixes = set()
    for pattern in chart.accounts:
        stem, placeholder, _ = pattern.name.partition(":{")
        while placeholder and stem:
            prefixes.add(stem)
            stem = stem.rpartition(":")[0]
    return prefixes
