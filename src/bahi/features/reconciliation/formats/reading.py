"""What the user says about a statement file. Most files need none of it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from bahi.features.reconciliation.formats.statements import Format


@dataclass(frozen=True, kw_only=True)
class StatementReading:
    format: Format | None = None
    "Default: recognised from the content."
    encoding: str = "utf-8-sig"
    "Of CSV, BAI2 and MT940, such as cp1252 or utf-16."
    sheet: str | None = None
    "Of a workbook. Default: the one that has the columns."
    column: list[str] | None = None
    "`date=Booked on`: the file has another name for a column."
    decimal: Literal["point", "comma"] | None = None
    "What marks the decimals in a table, if the file does not show it."
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    "The order in a date such as 01/02/2024, if the file does not show it."
    units: Literal["whole", "minor"] | None = None
    "A table's amounts are like 12.50, or like 1250. Default: whole."

    def told(self) -> dict[str, Any]:
        """Whatever is not at its default."""
        unsaid = asdict(StatementReading())
        return {name: it for name, it in asdict(self).items() if it != unsaid[name]}
