"""Infers how a file writes its numbers or its dates, from the values that leave no doubt.

Is 1.234 over a thousand, and is 01/02/2024 in January? A file keeps to one format, which its other
values may show.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from bahi.domain.errors import quoted
from bahi.files.errors import BadValue, FileError
from bahi.files.records import Record

Meaning = TypeVar("Meaning")


class InferredFormat(Generic[Meaning]):
    """The ways in which the file may yet be written. Each value that is read rules some out."""

    def __init__(
        self,
        option: str,
        told: str | None,
        columns: Iterable[str],
        parse: Callable[[str], Mapping[str, Meaning]],
        records: Callable[[], Iterable[Record]],
    ) -> None:
        self._option = option
        self._told = told
        self.settled = told  # The one way that is left, once there is only one.
        self.columns = set(columns)
        self._parse = parse
        self._records = records
        self._searched: set[str] = set()
        self._ways: set[str] | None = None
        self._witness = ""

    def choose(self, meanings: Mapping[str, Meaning], row: int, column: str, text: str) -> Meaning:
        """Return a text's meaning, given what it would mean in each format that it fits.

        If that leaves a doubt, search the whole file, and raise FileError rather than guess.
        """
        if self._told:
            if self._told not in meanings:
                raise BadValue(f"does not fit {self._option} {self._told}")
            return meanings[self._told]
        self.columns.add(column)
        ways = self._narrow(meanings, row, text)
        if len({meanings[way] for way in ways}) > 1 and self._searched != self.columns:
            self._search()
            ways = self._narrow(meanings, row, text)
        found = {meanings[way] for way in ways}
        if len(found) > 1:
            choices = ", or ".join(
                f"{self._option} {way} for {meanings[way]}" for way in meanings if way in ways
            )
            raise FileError(
                f"row {row}: {column} {quoted(text)} can be read in more than one way, and the "
                f"rest of the file does not settle it: give {choices}"
            )
        return found.pop()

    def _narrow(self, fitting: Collection[str], row: int, text: str) -> set[str]:
        ways = set(fitting) if self._ways is None else self._ways.intersection(fitting)
        if not ways:
            choices = " or ".join(sorted({*fitting, *(self._ways or ())}))
            raise FileError(
                f"row {row} has {quoted(text)} but {self._witness}, which is written another "
                f"way: mend one, or say which is right with {self._option} {choices}"
            )
        if ways != self._ways:
            self._ways, self._witness = ways, f"row {row} has {quoted(text)}"
            self.settled = next(iter(ways)) if len(ways) == 1 else None
        return ways

    def _search(self) -> None:
        """Narrow the formats by every row, since a later one may contradict an earlier one."""
        self._searched = set(self.columns)
        columns = sorted(self.columns)
        for record in self._records():
            for column in columns:
                text = record.cells.get(column)
                if isinstance(text, str) and not record.flaw:
                    with suppress(BadValue):
                        self._narrow(self._parse(text), record.number, text)
