"""Reads a statement file of any format as lines.

    file = StatementFile(path, StatementReading(), zone)
    for line in file.lines():
        ...
    file.statements

Whatever is wrong with the file raises FileError, at the start or along the way.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from bahi.domain.money import Currency
from bahi.features.reconciliation.formats import adyen, bai2, headings, plain, razorpay, stripe
from bahi.features.reconciliation.formats.statements import (
    MAX_FILE_BYTES,
    MAX_LINES,
    Format,
    Line,
    Statement,
    StatementReading,
)
from bahi.features.reconciliation.formats.tallies import UNWANTED, Tallies
from bahi.files.errors import FileError, RowError
from bahi.files.options import Columns, Reading
from bahi.files.table import Table
from bahi.files.text_files import TextFile

Reader = Callable[[Tallies], Iterator[Line]]

_START_BYTES = 16_384
_ZIP = b"PK\x03\x04"
_NOT_READ = {
    b"%PDF": "a PDF",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"\x1f\x8b": "compressed",
}
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xfe\xff"
_SIGNATURES: dict[Format, re.Pattern[bytes]] = {
    "camt053": re.compile(rb"\s*<"),
    "razorpay": re.compile(rb'\s*\{\s*"'),
    "bai2": re.compile(rb"\s*01,.*[\s/](02|99),", re.DOTALL),
    "mt940": re.compile(rb"(.*[\r\n]|.*\{4:|\x01)?:20:.*[\r\n]:25P?:", re.DOTALL),
}
# The first whose columns the header has.
_TABLES: dict[Format, tuple[Columns, Callable[[Table, Tallies], Iterator[Line]]]] = {
    "stripe": (stripe.COLUMNS, stripe.lines),
    "adyen": (adyen.COLUMNS, adyen.lines),
    "razorpay": (razorpay.COLUMNS, razorpay.lines),
    "table": (headings.COLUMNS, plain.lines),
}


class StatementFile:
    """A statement file whose format is known.

    `currency` is for a table that names none, and gives that currency's scale everywhere. With an
    `account`, statements of other accounts are left out, and one that names none counts as that
    account's.
    """

    def __init__(
        self,
        path: Path,
        reading: StatementReading,
        zone: ZoneInfo,
        currency: Currency | None = None,
        account: str | None = None,
    ) -> None:
        with _as_file_errors():
            self.format, self._read = _open(path, reading, zone)
        self.statements: list[Statement] = []
        self._new_tallies = partial(Tallies, currency, account)
        self._tallies = self._new_tallies()

    @property
    def progress(self) -> float:
        """Return the part of the file that has been read, from 0 to 1."""
        return self._tallies.progress

    def lines(self) -> Iterator[Line]:
        """Yield the lines from the top. Once they end, `statements` is filled in."""
        self._tallies = tallies = self._new_tallies()
        with _as_file_errors():
            for count, line in enumerate(self._read(tallies)):
                if count == MAX_LINES:
                    raise FileError(
                        f"line {line.place}: the file has over {MAX_LINES:,} lines: split it"
                    )
                if line.statement != UNWANTED:
                    yield line
        self.statements = tallies.statements()
        tallies.progress = 1.0


@contextmanager
def _as_file_errors() -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise FileError(str(error)) from None
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}") from None


def _open(path: Path, reading: StatementReading, zone: ZoneInfo) -> tuple[Format, Reader]:
    start = _start_of(path)
    is_workbook = start.startswith(_ZIP)
    text = start.replace(b"\0", b"").lstrip(_BYTE_ORDER_MARKS)
    seen = next((name for name, signature in _SIGNATURES.items() if signature.match(text)), None)
    match reading.format or (None if is_workbook else seen):
        case "camt053":
            from bahi.features.reconciliation.formats import camt053

            return "camt053", partial(camt053.lines, path)
        case "mt940":
            from bahi.features.reconciliation.formats import mt940

            return "mt940", partial(mt940.lines, TextFile(path, reading.encoding))
        case "bai2":
            return "bai2", partial(bai2.lines, TextFile(path, reading.encoding))
        case "razorpay" if seen == "razorpay":
            return "razorpay", partial(razorpay.lines_of_json, path, reading.encoding, zone)
    return _open_table(path, reading, zone, is_workbook=is_workbook)


def _start_of(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FileError(f"the file is over {MAX_FILE_BYTES // 2**30} GiB: split it")
    if not path.is_file():
        raise FileError("it is a folder or a pipe, not a file")
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    for signature, what in _NOT_READ.items():
        if start.startswith(signature):
            raise FileError(f"the file is {what}: give it as CSV, xlsx, camt.053, BAI2 or MT940")
    return start


def _open_table(
    path: Path, reading: StatementReading, zone: ZoneInfo, *, is_workbook: bool
) -> tuple[Format, Reader]:
    formats = [name for name in _TABLES if reading.format in (None, name)]
    options: dict[str, Any] = {**asdict(reading), "format": "xlsx" if is_workbook else "csv"}
    table = Table(path, [_TABLES[name][0] for name in formats], Reading(**options), zone)
    found = next(name for name in formats if _TABLES[name][0] is table.layout)
    return found, partial(_TABLES[found][1], table)
