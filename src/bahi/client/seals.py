"""Seals, and proofs of entries."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from bahi.client.session import Session, convert, segment

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Seal(Struct, frozen=True):
    """A signed digest of a range of one shard's journal."""

    shard: str
    number: int
    first_seq: int
    last_seq: int
    sealed_at: datetime
    digest: str
    signed: dict[str, Any]  # The manifest, as the vault has it.
    set_aside_by: int | None = None  # The number of the recorded loss that took its records.


# End of the generated section.


class SealCalls(Session):
    """Seals and proofs."""

    def seals(self, shard: str | None = None) -> Iterator[Seal]:
        """List the seals of each shard, or of the one that is named, newest first."""
        return self._list(Seal, "/v1/seals", {"shard": shard})

    def seal(self) -> list[Seal]:
        """Seal everything that has been posted so far, and return the new seals, if any."""
        return convert(self._write("/v1/seals", {})["data"], list[Seal])

    def proof(self, entry_id: str) -> dict[str, Any]:
        """Return the proof that a sealed entry is in its seal. It shows no other entry.

        Saved as JSON, it is what `bahi audit check-proof` takes.
        """
        return self._get(dict[str, Any], f"/v1/entries/{segment(entry_id)}/proof")
