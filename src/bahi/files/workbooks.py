"""Reads Excel workbooks. A sheet is held in memory whole, so it is measured before it is loaded."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from bahi.files.errors import FileError
from bahi.files.options import MAX_HEADER_ROW, Headings
from bahi.files.records import Header, Record, Unreadable, as_header

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_CELLS = 20_000_000  # From A1 to a sheet's last row and column.

_REFERENCE = re.compile(r"([A-Z]{1,3})([0-9]{1,9})")
_DAMAGE = (
    CalamineError,
    ElementTree.ParseError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
)

# By row, then by column from 0. The library gives these cells as empty, which would mean zero.
Gaps = dict[int, dict[int, Unreadable]]


class Workbook:
    """The one sheet of a workbook that has the wanted columns."""

    def __init__(self, path: Path, sheet: str | None, layouts: Sequence[Headings]) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                gaps = _survey(archive, sheet)
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                self._sheet, self.header = _find_header(book, list(gaps), layouts)
        except _DAMAGE as error:
            raise FileError(
                f"the file is not an xlsx workbook, or is damaged, or has a password ({error})"
            ) from None
        self._gaps = gaps[self._sheet.name]

    def records(self) -> Iterator[Record]:
        """Yield the rows below the header."""
        last = self._sheet.total_height + 1
        for number, values in islice(_rows(self._sheet), self.header.number, None):
            for index, gap in self._gaps.get(number, {}).items():
                if index < len(values):
                    values[index] = gap
            if cells := self.header.cells(values):
                yield Record(number, number / last, cells)


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[object]]]:
    if sheet.start is None or sheet.end is None:
        return
    # The library starts at row 1, but at the first column that is in use.
    margin = [""] * sheet.start[1]
    for number, values in enumerate(sheet.iter_rows(), 1):
        yield number, [*margin, *values[: sheet.width]]


def _find_header(
    book: CalamineWorkbook, names: list[str], layouts: Sequence[Headings]
) -> tuple[CalamineSheet, Header]:
    found: list[tuple[CalamineSheet, Header]] = []
    tried: list[tuple[int, list[object]]] = []
    for name in names:
        sheet = book.get_sheet_by_name(name)
        for number, cells in islice(_rows(sheet), MAX_HEADER_ROW):
            if header := as_header(number, cells, layouts):
                found.append((sheet, header))
                break
            tried.append((number, cells[:100]))
        if len(found) > 1:
            raise FileError(
                f"the sheets {found[0][0].name!r} and {name!r} both have the columns: "
                "choose one with --sheet"
            )
    if not found:
        raise layouts[-1].not_found(tried)
    return found[0]


def _survey(archive: zipfile.ZipFile, wanted: str | None) -> dict[str, Gaps]:
    if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise FileError(
            f"the workbook unpacks to over {MAX_UNPACKED_BYTES // 2**20} MiB: save it as CSV"
        )
    parts = _sheet_parts(archive)
    if wanted is not None and wanted not in parts:
        raise FileError(f"there is no sheet {wanted!r}, only {', '.join(map(repr, parts))}")
    gaps = {}
    for name in parts if wanted is None else [wanted]:
        with archive.open(parts[name]) as part:
            gaps[name] = _survey_sheet(name, part)
    return gaps


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return where in the archive each worksheet is."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {
        link.attrib["Id"]: link.attrib["Target"]
        for link in links
        if link.attrib["Type"].endswith("/worksheet")
    }
    parts = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for attribute, value in sheet.items():
            if attribute.endswith("}id") and (target := targets.get(value)):
                parts[sheet.attrib["name"]] = target[1:] if target[0] == "/" else f"xl/{target}"
    return parts


def _survey_sheet(name: str, part: IO[bytes]) -> Gaps:
    gaps: Gaps = defaultdict(dict)
    number = height = width = 0
    for _, row in ElementTree.iterparse(part):
        if not row.tag.endswith("}row"):
            continue
        number, index = int(row.get("r", number + 1)), -1
        for cell in row:
            index += 1
            if place := _REFERENCE.fullmatch(cell.get("r", "")):
                index, number = _column_index(place[1]), int(place[2])
            if len(cell):
                height, width = max(height, number), max(width, index + 1)
                if gap := _gap(cell):
                    gaps[number][index] = gap
        row.clear()
        if height * width > MAX_CELLS:
            raise FileError(
                f"the sheet {name!r} spans over {MAX_CELLS:,} cells by row {number}: "
                "save it as CSV, or choose another with --sheet"
            )
    return gaps


def _gap(cell: ElementTree.Element) -> Unreadable | None:
    if cell.get("t") == "e":
        return Unreadable(f"is the spreadsheet error {cell[-1].text}")
    is_formula = cell[0].tag.endswith("}f")
    if is_formula and cell.get("t") != "str" and not cell.findtext("{*}v"):
        return Unreadable("is a formula with no saved result: open the workbook and save it")
    return None


@cache
def _column_index(letters: str) -> int:
    return (
        sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
        - 1
    )
