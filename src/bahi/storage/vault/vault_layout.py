"""The names of a shard's seals and files in the vault. They sort in the journal's order."""

from typing import Literal, get_args

Table = Literal["entries", "postings", "reservations", "changes"]
TABLES: tuple[Table, ...] = get_args(Table)
PRUNED_TABLES: tuple[Table, ...] = ("entries", "postings", "reservations")


def folder_of(shard: int, part: Table | Literal["seals"]) -> str:
    """Return the folder of a shard's seals, or of one of its tables."""
    return f"shard-{shard}/{part}"


def seal_name(shard: int, number: int) -> str:
    """Return the name of a seal's manifest."""
    return f"{folder_of(shard, 'seals')}/{number:09}.json"


def file_name(shard: int, table: Table, first_seq: int, after_loss: int = 0) -> str:
    """Return a Parquet file's name. Numbers are reused after a loss, so the loss's is added."""
    suffix = f"-{after_loss:09}" if after_loss else ""
    return f"{folder_of(shard, table)}/{first_seq:015}{suffix}.parquet"


def number_in(name: str) -> int | None:
    """Return the number in a manifest's name, or None if it has none."""
    digits = name.rpartition("/")[2].partition(".")[0]
    return int(digits) if digits.isascii() and digits.isdigit() else None
