"""Seals, and proofs of entries."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from bahi.client.session import Session, convert, segment


class Seal(Struct, frozen=True):
    shard: str
    number: int
    first_seq: int
    last_seq: int
    sealed_at: datetime
    digest: str
    signed: dict[str, Any]
    set_aside_by: int | None = None  # The number of the recorded loss that took its records.


class SealCalls(Session):
    def seals(self, shard: str | None = None) -> Iterator[Seal]:
        """Each shard's, newest first."""
        return self._list(Seal, "/v1/seals", {"shard": shard})

    def seal(self) -> list[Seal]:
        """Seal everything that has been posted so far. It returns the new seals."""
        return convert(self._write("/v1/seals", {})["data"], list[Seal])

    def proof(self, entry_id: str) -> dict[str, Any]:
        """Saved as JSON, it is what `bahi audit check-proof` takes."""
        return self._get(dict[str, Any], f"/v1/entries/{segment(entry_id)}/proof")
