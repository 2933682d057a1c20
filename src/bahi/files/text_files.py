"""Reads CSV and JSON Lines, a line at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import jiter

from bahi.files.errors import FileError
from bahi.files.options import MAX_HEADER_ROW, Headings
from bahi.files.records import Header, Record, as_header

MAX_LINE_CHARACTERS = 2**20
_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])', re.IGNORECASE)  # As Excel understands it.


class TextFile:
    """A text file in a known encoding."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._path = path
        self._encoding = encoding

    def lines(self) -> Iterator[tuple[int, float, str]]:
        """Yield each line with its number, and the part of the file read so far."""
        try:
            with self._path.open("rb") as raw, io.TextIOWrapper(raw, self._encoding) as file:
                size = self._path.stat().st_size or 1
                number, progress = 0, 0.0
                while line := file.readline(MAX_LINE_CHARACTERS + 1):
                    number += 1
                    if len(line) > MAX_LINE_CHARACTERS:
                        raise FileError(f"row {number} is over {MAX_LINE_CHARACTERS} characters")
                    if number % 256 == 1:
                        progress = min(raw.tell() / size, 1.0)
                    yield number, progress, line
        except UnicodeError:
            raise FileError(
                f"the file is not text in {self._encoding}: save it as UTF-8, or name its "
                "encoding, as in --encoding cp1252 or --encoding utf-16"
            ) from None
        except LookupError:
            raise FileError(f"--encoding {self._encoding} is not a known encoding") from None


class Separated:
    """A CSV file. Its separator is the one that makes a header of some line."""

    def __init__(self, file: TextFile, layouts: Sequence[Headings]) -> None:
        self._file = file
        self._separator, self.header = _find_header(file, layouts)
        self._named = max(index for index, name in enumerate(self.header.names, 1) if name)
        # Some programs end every row with a separator, but not the header.
        widths = [len(values) for _, _, values in islice(self._rows(), 100) if any(values)]
        self._width = max(len(self.header.names), min(widths, default=0))

    def records(self) -> Iterator[Record]:
        """Yield the rows below the header. One with too many cells has a flaw."""
        for number, progress, values in self._rows():
            cells = self.header.text_cells(values)
            if len(values) > self._named and (
                "".join(values[self._named :]).strip() or (cells and len(values) > self._width)
            ):
                flaw = (
                    f"it has more cells than the header's {self._named}; "
                    f"put quotes around a value that contains {self._separator!r}"
                )
                yield Record(number, progress, cells, flaw)
            elif cells:
                yield Record(number, progress, cells)

    def _rows(self) -> Iterator[tuple[int, float, list[str]]]:
        taken: list[tuple[int, float, str]] = []  # The lines of the row being read.

        def lines() -> Iterator[str]:
            for line in islice(self._file.lines(), self.header.number, None):
                taken.append(line)
                yield line[2]

        try:
            for values in _split(lines(), self._separator):
                if len(taken) > 1:  # A stray quote would swallow the rows after it in silence.
                    list(_split((line for _, _, line in taken), self._separator, strict=True))
                number, progress, _ = taken[0]
                taken.clear()
                yield number, progress, values
        except csv.Error:
            raise FileError(
                f"row {taken[0][0]}: a quote is not closed, or a cell is over "
                f"{csv.field_size_limit()} characters"
            ) from None


def _find_header(file: TextFile, layouts: Sequence[Headings]) -> tuple[str, Header]:
    separators = _SEPARATORS
    tried: list[tuple[int, list[str]]] = []
    for number, _, line in islice(file.lines(), MAX_HEADER_ROW):
        if number == 1 and (told := _SEPARATOR_LINE.match(line)):
            separators = told[1]
            continue
        start = line[: csv.field_size_limit()]
        splits = {mark: next(_split([start], mark), []) for mark in separators}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            if header := as_header(number, cells, layouts):
                return separator, header
            tried.append((number, cells[:100]))
    raise layouts[-1].not_found(tried)


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


class JsonLines:
    """A file with an object on each line. Numbers with a fraction are decimals, never floats."""

    header = None

    def __init__(self, file: TextFile, headings: Headings) -> None:
        self._file = file
        self._headings = headings
        first = next((line.strip() for _, _, line in file.lines() if line.strip()), None)
        if first is None:
            raise FileError("the file is empty")
        if first == "{" or first.startswith("["):
            raise FileError(
                "the file is one JSON document, not an object on each line; "
                "`jq -c '.[]'` turns a list into lines"
            )

    def records(self) -> Iterator[Record]:
        """Yield a row for each line. One that is not an object has a flaw."""
        for number, progress, line in self._file.lines():
            if line.strip():
                try:
                    yield Record(number, progress, self._cells(line))
                except ValueError as error:
                    cause = str(error).replace("line 1 ", "")
                    yield Record(number, progress, {}, f"it is not a JSON object: {cause}")

    def _cells(self, line: str) -> dict[str, object]:
        fields = jiter.from_json(
            line.strip().encode(),
            catch_duplicate_keys=True,
            float_mode="decimal",
            allow_inf_nan=False,
        )
        if not isinstance(fields, dict):
            raise ValueError("it does not start with {")
        cells: dict[str, object] = {}
        for key, given in fields.items():
            name = self._headings.name(key)
            value = given.strip() if isinstance(given, str) else given
            if name in cells:
                raise ValueError(f"two of its keys mean {name}")
            if name and value not in ("", None):
                cells[name] = value
        return cells
