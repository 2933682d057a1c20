"""Seals as the vault holds them, and the chain that they make. Every call blocks."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from bahi.audit import signing
from bahi.audit.findings import Finding, Progress
from bahi.audit.signing import EvidenceError, Signed
from bahi.storage.vault import Vault
from bahi.storage.vault_layout import Table, file_name, folder_of, number_in, seal_name


class Totals(Struct, frozen=True):
    debits: str
    credits: str


class Contents(Struct, frozen=True):
    """All that follows from a range's rows."""

    count: int
    root: str
    totals: dict[str, Totals]  # Of the postings, by currency.
    first_created_at: datetime | None
    last_created_at: datetime | None
    earliest_effective_at: datetime | None  # None: it has no entry.
    latest_effective_at: datetime | None


class File(Struct, frozen=True):
    sha256: str
    bytes: int


class Root(Struct, frozen=True, tag="bahi.root.v1"):
    """What a proof shows of a seal. The manifest's totals would give the other entries away."""

    ledger: str
    shard: int
    number: int
    first_seq: int
    last_seq: int
    root: str
    sealed_at: datetime


class Manifest(Struct, frozen=True, tag="bahi.seal.v1"):
    ledger: str
    shard: int
    shard_name: str
    number: int
    first_seq: int
    last_seq: int
    previous: str | None  # The digest of the seal before.
    sealed_at: datetime
    contents: Contents
    files: dict[Table, File]
    root_signature: str = ""  # Of its Root, by the same key.

    def as_root(self) -> Root:
        place = (self.ledger, self.shard, self.number, self.first_seq, self.last_seq)
        return Root(*place, self.contents.root, self.sealed_at)


class Chain(Struct, frozen=True):
    """Whose seals they should be."""

    ledger: str
    shard: int
    shard_name: str


@dataclass(frozen=True)
class Seal:
    manifest: Manifest
    signed: Signed

    def __str__(self) -> str:
        it = self.manifest
        return f"seal {it.number} (records {it.first_seq} to {it.last_seq})"

    def file(self, table: Table) -> str:
        """Its name in the vault."""
        return file_name(self.manifest.shard, table, self.manifest.first_seq)

    def fault(self, detail: str, seq: int | None = None) -> Finding:
        return Finding("seals", f"{self}: {detail}", self.manifest.shard_name, seq)


def seal_numbers(vault: Vault, shard: int) -> list[int]:
    return sorted(filter(None, map(number_in, vault.names(folder_of(shard, "seals")))))


def read_seal(vault: Vault, shard: int, number: int) -> Seal:
    """As it stands. Nothing is verified."""
    name = seal_name(shard, number)
    if (content := vault.get(name)) is None:
        raise EvidenceError(f"{name} is missing")
    try:
        signed = signing.parse(content, Signed)
        return Seal(signing.document_of(signed, Manifest), signed)
    except EvidenceError as error:
        raise EvidenceError(f"{name}: {error}") from None


def list_seals(vault: Vault, shard: int) -> Iterator[Seal]:
    """Oldest first. Nothing is verified."""
    return (read_seal(vault, shard, number) for number in seal_numbers(vault, shard))


def seal_of(vault: Vault, shard: int, seq: int) -> Seal | None:
    """The one that covers a record."""
    numbers = seal_numbers(vault, shard)
    index = bisect_left(numbers, seq, key=lambda it: read_seal(vault, shard, it).manifest.last_seq)
    return read_seal(vault, shard, numbers[index]) if index < len(numbers) else None


def check_signed(seal: Seal, keys: list[str], ledger: str, shard: int, number: int) -> None:
    """That the ledger signed it, and for this place."""
    try:
        it = signing.verify(seal.signed, keys, Manifest)
    except EvidenceError as error:
        raise EvidenceError(f"{seal_name(shard, number)}: {error}") from None
    if (it.ledger, it.shard, it.number) != (ledger, shard, number):
        whose = f"shard {it.shard_name}" if it.ledger == ledger else "another ledger"
        raise EvidenceError(f"{seal_name(shard, number)} holds seal {it.number} of {whose}")


def walk_chain(
    vault: Vault, keys: list[str], chain: Chain, numbers: list[int]
) -> tuple[list[Seal], list[Finding]]:
    """The seals that the ledger signed, and where they fail to follow each other."""
    seals: list[Seal] = []
    problems = []
    expected = 1
    for number in numbers:
        if number > expected:
            problems.append(missing(expected, number - 1))
        expected = number + 1
        try:
            seal = read_seal(vault, chain.shard, number)
            check_signed(seal, keys, chain.ledger, chain.shard, number)
        except EvidenceError as error:
            problems.append(str(error))
            continue
        before = seals[-1] if seals and seals[-1].manifest.number == number - 1 else None
        if (before or number == 1) and not _follows(seal, before):
            problems.append(f"{seal} does not follow {before or 'the start of the journal'}")
        if before and keys.index(seal.signed.key) < keys.index(before.signed.key):
            problems.append(f"{seal} is signed by a key that had been retired")
        seals.append(seal)
    return seals, [Finding("seals", problem, chain.shard_name) for problem in problems]


def counter(seals: list[Seal], progress: Progress) -> Callable[[int], None]:
    """A function that takes how many more of their records are done."""
    total, done = sum(seal.manifest.contents.count for seal in seals), 0

    def advance(records: int) -> None:
        nonlocal done
        done += records
        progress(done, min(done / total, 1))

    return advance


def missing(first: int, last: int) -> str:
    return f"seal {first} is missing" if first == last else f"seals {first} to {last} are missing"


def _follows(seal: Seal, before: Seal | None) -> bool:
    expected = (before.signed.digest, before.manifest.last_seq + 1) if before else (None, 1)
    return (seal.manifest.previous, seal.manifest.first_seq) == expected
