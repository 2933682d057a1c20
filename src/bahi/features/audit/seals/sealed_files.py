"""Reads a seal's Parquet files a run of records at a time, and sums them up."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import IO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bahi.features.audit.findings import Finding
from bahi.features.audit.seals import merkle
from bahi.features.audit.seals.encoding import Rows, encode
from bahi.features.audit.seals.manifests import Contents, Seal, Totals
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.vault.parquet_layout import RECORDS_A_GROUP, SCHEMAS
from bahi.storage.vault.vault import Vault, sha256_of
from bahi.storage.vault.vault_layout import TABLES, Table

Files = Mapping[Table, IO[bytes]]

_WIDE = pa.decimal256(76, 0)  # In which no sum overflows.


class UnreadableFile(EvidenceError):
    """Reading failed, either because the file is spoilt or because the vault is out of reach."""


def runs(first: int, last: int) -> list[tuple[int, int]]:
    """Return the first and last record of each run.

    Its size is a power of two, so it is a subtree.
    """
    starts = range(first, last + 1, RECORDS_A_GROUP)
    return [(start, min(start + RECORDS_A_GROUP - 1, last)) for start in starts]


def leaves(salt: bytes, records: dict[int, bytes]) -> list[bytes]:
    """Return the Merkle leaf of each record."""
    return [merkle.leaf(merkle.blind(salt, seq), record) for seq, record in records.items()]


class Tally:
    """Works out a range's contents from its runs, which are added in order."""

    def __init__(self, salt: bytes) -> None:
        self._salt = salt
        self._count = 0
        self._roots: list[bytes] = []
        self._debits: Counter[str] = Counter()
        self._credits: Counter[str] = Counter()
        self._created: list[datetime] = []
        self._effective: list[datetime] = []

    def add(self, rows: Rows) -> None:
        """Count in the next run."""
        records = encode(rows)
        self._count += len(records)
        self._roots.append(merkle.root(leaves(self._salt, records)))
        self._created += _bounds(rows["entries"]["created_at"], rows["changes"]["created_at"])
        self._effective += _bounds(
            rows["entries"]["effective_at"], rows["postings"]["effective_at"]
        )
        amounts = rows["postings"]["amount"].cast(_WIDE)
        currencies = rows["postings"]["currency"].fill_null("")
        sides = pa.table({"currency": currencies, "sign": pc.sign(amounts), "amount": amounts})
        sums = sides.group_by(["currency", "sign"], use_threads=False).aggregate(
            [("amount", "sum")]
        )
        for row in sums.to_pylist():
            side = self._debits if row["sign"] == 1 else self._credits
            side[row["currency"]] += abs(int(row["amount_sum"] or 0))

    def contents(self) -> Contents:
        """Return what a manifest should say of the runs so far."""
        return Contents(
            count=self._count,
            root=merkle.root(self._roots).hex(),
            totals={
                code: Totals(str(self._debits[code]), str(self._credits[code]))
                for code in sorted({*self._debits, *self._credits})
            },
            first_created_at=min(self._created, default=None),
            last_created_at=max(self._created, default=None),
            earliest_effective_at=min(self._effective, default=None),
            latest_effective_at=max(self._effective, default=None),
        )


def labels(salt: bytes, last: int) -> dict[str, str]:
    """Return the metadata for each file.

    The salt is no secret from one who can read every record.
    """
    return {"bahi.encoding": "1", "bahi.salt": salt.hex(), "bahi.last_seq": str(last)}


def read_labels(file: IO[bytes]) -> tuple[bytes, int]:
    """Return the salt and the last record that a file's metadata states."""
    with _reading("entries"):
        found = pq.ParquetFile(file).metadata.metadata or {}
        return bytes.fromhex(found[b"bahi.salt"].decode()), int(found[b"bahi.last_seq"])


class OpenFiles(dict[Table, IO[bytes]]):
    """The open files of a seal by table, which a `with` block closes together."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self.values():
            file.close()


def open_files(vault: Vault, names: Mapping[Table, str]) -> OpenFiles:
    """Open all of these files, or none."""
    files = OpenFiles()
    with ExitStack() as on_failure:
        on_failure.push(files.__exit__)
        for table, name in names.items():
            try:
                files[table] = vault.open(name)
            except FileNotFoundError:
                raise EvidenceError(f"{name} is missing") from None
        on_failure.pop_all()
    return files


def names_of(seal: Seal) -> dict[Table, str]:
    """Return the name in the vault of each of a seal's files."""
    return {table: seal.file(table) for table in TABLES}


def read_runs(files: Files, first: int, last: int) -> Iterator[Rows]:
    """Yield the rows of each run of records in the files."""
    ends = [end for _, end in runs(first, last)]
    for tables in zip(*[_split(table, files[table], ends) for table in TABLES], strict=True):
        yield dict(zip(TABLES, tables, strict=True))


def batches(table: Table, file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield a file's rows in batches, if it has its table's columns."""
    with _reading(table):
        parquet = pq.ParquetFile(file, pre_buffer=False)
        if not parquet.schema_arrow.equals(SCHEMAS[table]):
            raise ValueError("it has other columns")
        yield from parquet.iter_batches(RECORDS_A_GROUP, use_threads=False)


def check_hashes(seal: Seal, files: Files) -> list[Finding]:
    """Return a fault for each file that does not have its sealed hash."""
    return [
        seal.fault(f"{seal.file(table)} is not the file that was sealed")
        for table, file in files.items()
        if sha256_of(file) != seal.manifest.files[table].sha256
    ]


def check_files(vault: Vault, seal: Seal, advance: Callable[[int], None]) -> list[Finding]:
    """Check a seal's files against its manifest alone, with no database."""
    first, last = seal.manifest.first_seq, seal.manifest.last_seq
    try:
        with open_files(vault, names_of(seal)) as files:
            if findings := check_hashes(seal, files):
                return findings
            tally = Tally(read_labels(files["entries"])[0])
            for rows in read_runs(files, first, last):
                tally.add(rows)
                advance(rows["entries"].num_rows + rows["changes"].num_rows)
    except EvidenceError as error:
        return [seal.fault(str(error))]
    return check_contents(seal, tally)


def check_contents(seal: Seal, tally: Tally) -> list[Finding]:
    """Return a fault if a tally of the files differs from the manifest."""
    if tally.contents() == seal.manifest.contents:
        return []
    return [seal.fault("the records in its files are not those that were sealed")]


def _split(table: Table, file: IO[bytes], ends: list[int]) -> Iterator[pa.Table]:
    """Split a file into runs.

    Rows past the last end come with the last run, so none is overlooked.
    """
    unread = batches(table, file)
    held = SCHEMAS[table].empty_table()
    for end in ends[:-1]:
        while not pc.any(pc.greater(held["seq"], end)).as_py() and (batch := next(unread, None)):
            held = pa.concat_tables([held, pa.table(batch)])
        is_later = pc.greater(held["seq"], end)
        yield held.filter(pc.invert(is_later))
        held = held.filter(is_later)
    yield pa.concat_tables([held, *map(pa.table, unread)])


def _bounds(*columns: pa.ChunkedArray) -> list[datetime]:
    try:
        return [
            bound for column in columns for bound in pc.min_max(column).as_py().values() if bound
        ]
    except (OverflowError, ValueError):
        raise EvidenceError("a record has a time that the ledger never writes") from None


@contextmanager
def _reading(table: Table) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        kind = UnreadableFile if isinstance(error, OSError) else EvidenceError
        raise kind(f"its file of {table} cannot be read ({cause})") from None
