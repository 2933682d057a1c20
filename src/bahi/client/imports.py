"""Moving in from another system. Items are dictionaries, as the API takes them."""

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


class ControlTotal(Struct, frozen=True):
    currency: str
    debits: int
    credits: int


class Controls(Struct, frozen=True):
    checksum: str
    items: int
    totals: list[ControlTotal]


class ImportWindow(Controls, frozen=True):
    number: int
    refused: int | None
    applied_at: datetime | None
    applied_by: str | None


class Import(Struct, frozen=True):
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
    name: str
    currency: str
    normal: str
    available: int | None  # None: it may be overdrawn.


def controls_of(items: Items) -> Controls:
    """What to declare of a window."""
    sums: dict[str, list[int]] = {}
    for item in items:
        for leg in item.get("postings", [item] if "amount" in item else []):
            amount = int(leg["amount"])
            sums.setdefault(leg["currency"], [0, 0])[amount < 0] += abs(amount)
    totals = [ControlTotal(currency, *sums[currency]) for currency in sorted(sums)]
    return Controls(sha256(_canonical(items)).hexdigest(), len(items), totals)


class ImportCalls(Session):
    def look_up_accounts(self, names: Sequence[str]) -> list[KnownAccount]:
        answer = self._write("/v1/imports/lookup", {"names": names})
        return convert(answer["data"], list[KnownAccount])

    def check_import(self, kind: Kind, items: Items, *, force: bool = False) -> list[Outcome]:
        body = {"kind": kind, "items": items, "force": force}
        return _outcomes(self._write("/v1/imports/check", body))

    def declare_import(self, kind: Kind, name: str, windows: Sequence[Controls]) -> Import:
        body = {"kind": kind, "name": name, "windows": windows}
        return convert(self._write("/v1/imports", body), Import)

    def apply_window(
        self, import_id: str, number: int, items: Items, *, force: bool = False
    ) -> list[Outcome]:
        """Windows count from 1."""
        body = {"number": number, "items": items, "force": force}
        return _outcomes(self._write(f"/v1/imports/{segment(import_id)}/windows", body))

    def imports(self) -> Iterator[Import]:
        return self._list(Import, "/v1/imports", {})

    def get_import(self, import_id: str) -> Import:
        return self._get(Import, f"/v1/imports/{segment(import_id)}")

    def import_windows(self, import_id: str) -> Iterator[ImportWindow]:
        return self._list(ImportWindow, f"/v1/imports/{segment(import_id)}/windows", {})


def _outcomes(answer: Mapping[str, Any]) -> list[Outcome]:
    return [
        result.get("status") or errors.error_for(result["error"]["code"], result["error"]["detail"])
        for result in answer["results"]
    ]
