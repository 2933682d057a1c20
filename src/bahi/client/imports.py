"""Imports from another system. Their items are dictionaries, as the API takes them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct

from bahi.client import errors
from bahi.client.session import Session, convert, segment

Kind = Literal["accounts", "balances", "history"]
Items = Sequence[Mapping[str, Any]]
Outcome = Literal["new", "present"] | errors.BahiError

_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class ControlTotal(Struct, frozen=True):
    """The debits and credits of an import's window, in one currency."""

    currency: str  # Such as INR.
    debits: int  # In minor units.
    credits: int  # In minor units.


class Controls(Struct, frozen=True):
    """The checksum, count and totals by which a window of an import is declared."""

    checksum: str  # SHA-256 of its items, as UTF-8 JSON with sorted keys and no spaces.
    items: int
    totals: list[ControlTotal]


class ImportWindow(Controls, frozen=True):
    """One window of an import, which is a batch of its items.

    The last three fields are of its last attempt.
    """

    number: int
    refused: int | None
    applied_at: datetime | None
    applied_by: str | None


class Import(Struct, frozen=True):
    """An import, and how far it has come."""

    id: str
    kind: str
    name: str
    status: str
    items: int
    refused: int
    windows: int
    applied_windows: int
    created_at: datetime
    created_by: str
    applied_at: datetime | None


class KnownAccount(Struct, frozen=True):
    """What an importer needs to know of an account to read its amounts."""

    name: str
    currency: str
    normal: str
    available: int | None  # None: it may be overdrawn.


# End of the generated section.


def controls_of(items: Items) -> Controls:
    """Return the checksum, count and totals of a window's items, for `declare_import`."""
    sums: dict[str, list[int]] = {}
    for item in items:
        for leg in item.get("postings", [item] if "amount" in item else []):
            amount = int(leg["amount"])
            sums.setdefault(leg["currency"], [0, 0])[amount < 0] += abs(amount)
    totals = [ControlTotal(currency, *sums[currency]) for currency in sorted(sums)]
    return Controls(sha256(_canonical(items)).hexdigest(), len(items), totals)


class ImportCalls(Session):
    """Imports from another system."""

    def look_up_accounts(self, names: Sequence[str]) -> list[KnownAccount]:
        """Return the currency, normal side and funds of those of these accounts that exist."""
        answer = self._write("/v1/imports/lookup", {"names": names})
        return convert(answer["data"], list[KnownAccount])

    def check_import(self, kind: Kind, items: Items, *, force: bool = False) -> list[Outcome]:
        """Judge a window's items and store nothing.

        Each outcome is "new", "present" or an error. History is not judged for funds or limits
        until it is applied.
        """
        body = {"kind": kind, "items": items, "force": force}
        return _outcomes(self._write("/v1/imports/check", body))

    def declare_import(self, kind: Kind, name: str, windows: Sequence[Controls]) -> Import:
        """Declare an import by the controls of its windows, which `controls_of` works out.

        A window is one batch of the items. Declaring the same windows again returns the same
        import.
        """
        body = {"kind": kind, "name": name, "windows": windows}
        return convert(self._write("/v1/imports", body), Import)

    def apply_window(
        self, import_id: str, number: int, items: Items, *, force: bool = False
    ) -> list[Outcome]:
        """Bring in one window of an import, and return "new", "present" or an error for each item.

        Windows count from 1, and the items must be those that were declared. Applying a window
        again brings in only what is still missing.
        """
        body = {"number": number, "items": items, "force": force}
        return _outcomes(self._write(f"/v1/imports/{segment(import_id)}/windows", body))

    def imports(self) -> Iterator[Import]:
        """List the imports, newest first."""
        return self._list(Import, "/v1/imports", {})

    def get_import(self, import_id: str) -> Import:
        """Return how far an import has come, or raise `NotFound`."""
        return self._get(Import, f"/v1/imports/{segment(import_id)}")

    def import_windows(self, import_id: str) -> Iterator[ImportWindow]:
        """List an import's windows, with their checksums and control totals."""
        return self._list(ImportWindow, f"/v1/imports/{segment(import_id)}/windows", {})


def _outcomes(answer: Mapping[str, Any]) -> list[Outcome]:
    return [
        result.get("status") or errors.error_from(result["error"]) for result in answer["results"]
    ]
