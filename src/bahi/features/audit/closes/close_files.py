"""Defines a close in the vault: a file of every closing balance, and a manifest that signs it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from datetime import date, datetime
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.signing_keys import EvidenceError, Signed
from bahi.storage.vault.vault import Vault, sha256_of

FOLDER = "closes"
_BYTES_AT_ONCE = 2**17

# Amounts are minor units in strings, which no reader of JSON rounds.


class Balance(Struct, frozen=True, gc=False):
    """A line of the file. Its debits and credits are all that was effective by the period's end."""

    account: str
    type: str
    currency: str
    debits: str
    credits: str
    balance: str  # On the normal side.


class ClosingTotal(Struct, frozen=True):
    currency: str
    accounts: int
    debits: str
    credits: str


class JournalEnd(Struct, frozen=True):
    shard: int
    seq: int
    created_at: datetime | None


class Manifest(Struct, frozen=True, tag="bahi.close.v1"):
    id: str
    ledger: str
    through: date
    timezone: str
    ends_at: datetime  # The first instant after the period.
    closed_at: datetime
    closed_by: str
    journals: list[JournalEnd]  # By these records, each had all that is effective in the period.
    totals: list[ClosingTotal]
    balances_sha256: str
    warnings: list[str]  # The checks gave these, and they did not stop the close.


class Tally:
    """Adds up closing balances by currency."""

    def __init__(self, so_far: Iterable[ClosingTotal]) -> None:
        self._sums = {
            total.currency: (total.accounts, int(total.debits), int(total.credits))
            for total in so_far
        }

    def add(self, balances: Iterable[Balance]) -> None:
        """Count these balances in."""
        for line in balances:
            count, debits, credits = self._sums.get(line.currency, (0, 0, 0))
            debits, credits = debits + int(line.debits), credits + int(line.credits)
            self._sums[line.currency] = count + 1, debits, credits

    @property
    def totals(self) -> list[ClosingTotal]:
        """Return the totals so far, in the order of their currencies."""
        return [
            ClosingTotal(currency, accounts, str(debits), str(credits))
            for currency, (accounts, debits, credits) in sorted(self._sums.items())
        ]


encode_balances = msgspec.json.Encoder().encode_lines


def manifest_name(id: str) -> str:
    """Return the name of a close's manifest in the vault."""
    return f"{FOLDER}/{id}/manifest.json"


def balances_name(manifest: Manifest) -> str:
    """Name the file of balances by its hash, so that a failed attempt's file blocks no other."""
    return f"{FOLDER}/{manifest.id}/{manifest.balances_sha256}.jsonl"


def manifest_of(signed: Signed) -> Manifest:
    """Return a signed close's manifest, without verifying it."""
    return signing_keys.document_of(signed, Manifest)


def verified(auditor: Auditor, id: str, digest: str | None, public_key: Path | None) -> Signed:
    """Return a close's manifest, if this ledger signed it and it has the journalled hash.

    It blocks.
    """
    name = manifest_name(id)
    if (content := auditor.vault.get(name)) is None:
        raise EvidenceError(f"{name} is missing from the vault")
    keys = signing_keys.trusted_keys(auditor.data, auditor.vault, public_key)
    try:
        signed = signing_keys.parse(content, Signed)
        manifest = signing_keys.verify(signed, keys, Manifest)
    except EvidenceError as error:
        raise EvidenceError(f"{name}: {error}") from None
    if (manifest.ledger, manifest.id) != (auditor.id, id):
        raise EvidenceError(f"{name} is the manifest of another close")
    if digest not in (None, signed.digest):
        raise EvidenceError(f"{name} is not the manifest whose hash is in the journal")
    return signed


def open_balances(vault: Vault, manifest: Manifest) -> IO[bytes]:
    """Open the file of balances, if it is the one that was signed. It blocks."""
    name = balances_name(manifest)
    try:
        with vault.open(name) as file:
            if sha256_of(file) != manifest.balances_sha256:
                raise EvidenceError(f"{name} is not the file that was signed")
    except FileNotFoundError:
        raise EvidenceError(f"{name} is missing from the vault") from None
    return vault.open(name)


async def balances_in(file: IO[bytes]) -> AsyncIterator[list[Balance]]:
    """Yield a file's balances, a chunk at a time."""
    while lines := await asyncio.to_thread(file.readlines, _BYTES_AT_ONCE):
        yield [signing_keys.parse(line, Balance) for line in lines]
