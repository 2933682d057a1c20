"""Defines and reads the links of a chain, which are seals and recorded losses.

Every call blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from bahi.features.audit import findings, signing_keys
from bahi.features.audit.findings import Finding, Progress
from bahi.features.audit.signing_keys import EvidenceError, Signed
from bahi.storage.vault.vault import Vault
from bahi.storage.vault.vault_layout import Table, file_name, folder_of, number_in, seal_name


class Totals(Struct, frozen=True):
    """The sums of a seal's postings in one currency."""

    debits: str
    credits: str


class Contents(Struct, frozen=True):
    """All that a manifest says which follows from its rows."""

    count: int
    root: str
    totals: dict[str, Totals]  # Of the postings, by currency.
    first_created_at: datetime | None
    last_created_at: datetime | None
    earliest_effective_at: datetime | None  # None if it has no entry.
    latest_effective_at: datetime | None


class File(Struct, frozen=True):
    """The hash and size of one of a seal's Parquet files."""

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


class Manifest(Struct, frozen=True, tag="bahi.seal.v1", omit_defaults=True):
    """The signed description of a seal."""

    ledger: str
    shard: int
    shard_name: str
    number: int
    first_seq: int
    last_seq: int
    previous: str | None  # The digest of the link before.
    sealed_at: datetime
    contents: Contents
    files: dict[Table, File]
    root_signature: str = ""  # Of its Root, by the same key.
    after_loss: int = 0  # The number of the latest loss before it, if there is one.

    def as_root(self) -> Root:
        """Return the part of it that a proof may show."""
        place = (self.ledger, self.shard, self.number, self.first_seq, self.last_seq)
        return Root(*place, self.contents.root, self.sealed_at)


class LossStatement(Struct, frozen=True, tag="bahi.loss.v1"):
    """What a restore took from one shard's database, though the vault has it."""

    ledger: str
    shard: int
    shard_name: str
    number: int  # It is numbered among the seals.
    previous: str | None  # The digest of the link before.
    after_loss: int  # The number of the loss before, or 0.
    recorded_at: datetime
    recorded_by: str
    reason: str
    first_seq: int | None  # Of the lost records. None if only a close shows that any were lost.
    last_seq: int | None
    records: int
    seals: list[int]  # Those that it sets aside, since each has a lost record.
    files: list[str]  # Their files, and those that the next seal would have had.
    closes: list[str]  # Those that were signed over lost records.
    last_kept_seq: int  # The last sealed record that the database still had.
    last_kept_at: datetime | None
    sealed_through: int  # The next seal starts after this record.
    overlaps: bool  # The records that replaced the lost ones are dated before the last of those.

    def extent(self) -> str:
        """Say in a few words what was lost."""
        parts = [f"the close {id}" for id in self.closes]
        if self.records:
            seals = "an unfinished seal"
            if self.seals:
                seals = f"seal {self.seals[0]}"
                if len(self.seals) > 1:
                    seals = f"seals {self.seals[0]} to {self.seals[-1]}"
            span = f"records {self.first_seq} to {self.last_seq}"
            parts.insert(0, f"{span} ({self.records:,} in all, from {seals})")
        return " and ".join(parts)


class Chain(Struct, frozen=True):
    """The ledger and shard to which a chain should belong."""

    ledger: str
    shard: int
    shard_name: str


@dataclass(frozen=True)
class Seal:
    """A manifest with its signature.

    It shares its properties with Loss, so either can be a link.
    """

    manifest: Manifest
    signed: Signed

    def __str__(self) -> str:
        manifest = self.manifest
        return f"seal {manifest.number} (records {manifest.first_seq} to {manifest.last_seq})"

    @property
    def number(self) -> int:
        return self.manifest.number

    @property
    def shard_name(self) -> str:
        return self.manifest.shard_name

    @property
    def sealed_through(self) -> int:
        return self.manifest.last_seq

    @property
    def latest_loss(self) -> int:
        return self.manifest.after_loss

    @property
    def last_record(self) -> tuple[int, datetime | None]:
        return self.manifest.last_seq, self.manifest.contents.last_created_at

    def file(self, table: Table) -> str:
        """Return the name in the vault of one table's file."""
        manifest = self.manifest
        return file_name(manifest.shard, table, manifest.first_seq, manifest.after_loss)

    def fault(self, detail: str, seq: int | None = None) -> Finding:
        """Return a finding about this seal."""
        return Finding("seals", f"{self}: {detail}", self.manifest.shard_name, seq)


@dataclass(frozen=True)
class Loss:
    """A statement of loss with its signature."""

    statement: LossStatement
    signed: Signed

    def __str__(self) -> str:
        return f"loss {self.number}"

    @property
    def number(self) -> int:
        return self.statement.number

    @property
    def shard_name(self) -> str:
        return self.statement.shard_name

    @property
    def sealed_through(self) -> int:
        return self.statement.sealed_through

    @property
    def latest_loss(self) -> int:
        return self.number

    @property
    def last_record(self) -> tuple[int, datetime | None]:
        return self.statement.last_kept_seq, self.statement.last_kept_at

    def finding(self) -> Finding:
        """Return the warning with which every check reports it, for ever."""
        stated = self.statement
        detail = (
            f"a restore lost {stated.extent()}. {stated.recorded_by} recorded that as {self} "
            f"at {stated.recorded_at.isoformat(timespec='seconds')}: {stated.reason}"
        )
        if stated.overlaps:
            detail += ". What replaced them is dated before the last of them: compare the two"
        return Finding("loss", detail, stated.shard_name, stated.first_seq, level="warning")


Link = Seal | Loss


def next_place(last: Link | None) -> tuple[int, int]:
    """Return the first record of the next seal, and the number of the latest loss or 0."""
    return (last.sealed_through + 1, last.latest_loss) if last else (1, 0)


def seal_numbers(vault: Vault, shard: int) -> list[int]:
    """Return the numbers of a shard's links, which are seals but for any recorded loss."""
    return sorted(filter(None, map(number_in, vault.names(folder_of(shard, "seals")))))


def read_link(vault: Vault, shard: int, number: int) -> Link:
    """Return a seal or a loss as it stands. Nothing is verified."""
    name = seal_name(shard, number)
    if (content := vault.get(name)) is None:
        raise EvidenceError(f"{name} is missing")
    try:
        signed = signing_keys.parse(content, Signed)
        if signed.document.get("type") == LossStatement.__struct_config__.tag:
            return Loss(signing_keys.document_of(signed, LossStatement), signed)
        return Seal(signing_keys.document_of(signed, Manifest), signed)
    except EvidenceError as error:
        raise EvidenceError(f"{name}: {error}") from None


def read_seal(vault: Vault, shard: int, number: int) -> Seal:
    """Return a seal without verifying it, and refuse a loss in its place."""
    link = read_link(vault, shard, number)
    if isinstance(link, Loss):
        raise EvidenceError(f"{seal_name(shard, number)} is a loss, where a seal should be")
    return link


def check_signed(link: Link, keys: list[str], ledger: str, shard: int, number: int) -> None:
    """Require that the ledger signed a link, and for this place in its chain."""
    stated = link.statement if isinstance(link, Loss) else link.manifest
    try:
        signing_keys.verify(link.signed, keys, type(stated))
    except EvidenceError as error:
        raise EvidenceError(f"{seal_name(shard, number)}: {error}") from None
    if (stated.ledger, stated.shard, stated.number) != (ledger, shard, number):
        whose = f"shard {stated.shard_name}" if stated.ledger == ledger else "another ledger"
        raise EvidenceError(f"{seal_name(shard, number)} holds seal {stated.number} of {whose}")


def counter(seals: list[Seal], progress: Progress) -> Callable[[int], None]:
    """Return a function that reports progress, given how many more of the records are done."""
    return findings.counter(sum(seal.manifest.contents.count for seal in seals), progress)


def missing(first: int, last: int) -> str:
    """Say that a range of seals is missing."""
    return f"seal {first} is missing" if first == last else f"seals {first} to {last} are missing"
