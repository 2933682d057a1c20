"""What commands print: tables for people, and JSON for scripts."""

import itertools
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bahi.cli.remote import Figure, Remote
from bahi.client.charts import Difference
from bahi.client.errors import BahiError
from bahi.client.models import Balance, Entry
from bahi.client.payments import Note
from bahi.domain.money import exact

Item = TypeVar("Item")

_SIGNS = {"added": "+", "changed": "~", "removed": "-"}

# What a terminal obeys. Tabs and the ends of lines are a document's own, but a lone CR overwrites.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")

_encode = msgspec.json.Encoder(decimal_format="number").encode


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def note(text: str) -> None:
    """Print one line on standard error. It may quote users' text."""
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Print a value as the API would send it, but indented."""
    plain = _exact(msgspec.to_builtins(value, builtin_types=[Decimal]))
    print(_escaped(msgspec.json.format(_encode(plain)).decode()))


def print_document(chunks: Iterable[str]) -> None:
    """Write a document, such as CSV, to standard output in UTF-8.

    A file gets it exactly. A pipe may end at a terminal, as with `| head`, so control characters
    are escaped for both of those.
    """
    sys.stdout.flush()
    is_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    for chunk in chunks if is_file else map(_escaped, _with_whole_line_ends(chunks)):
        sys.stdout.buffer.write(chunk.encode())


def _escaped(text: str) -> str:
    """Write control characters as JSON does, so that any JSON in the text keeps its meaning."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def _with_whole_line_ends(chunks: Iterable[str]) -> Iterator[str]:
    """Yield the same text, in chunks that never part a CR from its LF."""
    held = ""
    for chunk in chunks:
        text = held + chunk
        held = "\r" if text.endswith("\r") else ""
        yield text.removesuffix("\r")
    yield held


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under their headings, with each column of numbers aligned on the right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for index, heading in enumerate(headings):
        is_numeric = _is_numeric([row[index] for row in rows])
        table.add_column(heading, justify="right" if is_numeric else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable("" if cell is None else str(cell))) for cell in row))
    # The console is this wide so that no id or amount is ever cut short.
    Console(width=100_000).print(table)


def _is_numeric(cells: Sequence[object]) -> bool:
    """Return whether a column has numbers, and nothing else but blanks."""
    others = [cell for cell in cells if type(cell) not in (int, Figure)]
    return len(others) < len(cells) and not any(others)


def count(number: int) -> Figure:
    """Format a count for a table, with its thousands grouped."""
    return Figure(f"{number:,}")


def show_list(
    remote: Remote, items: Iterable[Item], columns: Mapping[str, Callable[[Item], object]]
) -> None:
    """Print items as JSON, or as a table in which each column is a function of an item."""
    found = list(items)
    if remote.json:
        print_json(found)
    elif not found:
        print("Nothing to show.")
    else:
        print_table(list(columns), ([cell(item) for cell in columns.values()] for item in found))


def first(items: Iterable[Item], limit: int) -> list[Item]:
    """Return at most `limit` items, or all if that is 0. Tell the user if there were more."""
    found = list(itertools.islice(items, limit + 1 if limit > 0 else None))
    if 0 < limit < len(found):
        print(f"There are more than {limit}; --limit 0 shows all.", file=sys.stderr)
        found.pop()
    return found


def show_fields(remote: Remote, value: object, fields: Mapping[str, object]) -> None:
    """Print one value as JSON, or as those of its labelled fields that are not empty."""
    if remote.json:
        print_json(value)
    else:
        print_table(["", ""], [(name, shown) for name, shown in fields.items() if shown])


def show_balances(remote: Remote, balances: Sequence[Balance]) -> None:
    """Print balances, leaving out the columns that none of them uses."""
    columns: dict[str, Callable[[Balance], object]] = {
        "Account": lambda balance: balance.account,
        "Currency": lambda balance: balance.currency,
        "Normal": lambda balance: balance.normal,
        "Posted": lambda balance: remote.money(balance.posted, balance.currency),
    }
    if any(balance.pending_debits or balance.pending_credits for balance in balances):
        columns["Pending debits"] = lambda balance: remote.money(
            balance.pending_debits, balance.currency
        )
        columns["Pending credits"] = lambda balance: remote.money(
            balance.pending_credits, balance.currency
        )
    if any(balance.available is not None for balance in balances):
        columns["Available"] = lambda balance: remote.money(balance.available, balance.currency)
    show_list(remote, balances, columns)


def show_entry(remote: Remote, entry: Entry) -> None:
    """Print an entry with its postings, and after a dry run the balances that it would leave."""

    def listed(legs: Iterable[Any]) -> str:
        return ", ".join(f"{leg.account} {remote.money(leg.amount, leg.currency)}" for leg in legs)

    use = entry.template
    fields = {
        "Entry": entry.id or "dry run: nothing was stored",
        "Type": entry.type,
        "Status": entry.status + (", forced" if entry.forced else ""),
        "Effective": remote.time(entry.effective_at),
        "Recorded": f"{remote.time(entry.created_at)} by {entry.principal}",
        "Key": entry.id and entry.idempotency_key,
        "Kind": entry.kind,
        "Reference": entry.reference,
        "Source": document(entry.source),
        "Metadata": document(entry.metadata),
        "Template": use and f"{use.name}, version {use.version}: {document(use.parameters)}",
        "Deferred from": use and remote.time(use.deferred_from),
        "Reason": entry.reason,
        "Reason code": entry.reason_code,
        "Approved by": entry.approver,
        "Reverses": entry.reverses,
        "Reversed by": entry.reversed_by,
        "Corrects": entry.corrects,
        "Refunds": entry.refunds,
        "Refunded": listed(entry.refunded),
        "Rate": entry.fx and f"{entry.fx.rate} {entry.fx.quote_id or ''}",
        "Redrives": entry.redrives and f"{entry.redrives}: {entry.redrive_reason}",
        "Hold": entry.hold_id,
        "Expires": remote.time(entry.expires_at),
        "Captured": listed(entry.captured),
        "Remaining": listed(entry.remaining),
        "Reserved": listed(entry.reserved),
        "Released": listed(entry.released),
        "Ended by": entry.ended_by,
        "Left short": listed(entry.shortfalls),
    }
    show_fields(remote, entry, fields)
    if entry.postings and not remote.json:
        print()
        show_list(
            remote,
            entry.postings,
            {
                "Account": lambda posting: posting.account,
                "Currency": lambda posting: posting.currency,
                "Debit": lambda posting: debit(remote, posting.amount, posting.currency),
                "Credit": lambda posting: debit(remote, -posting.amount, posting.currency),
                "Balance": lambda posting: remote.money(posting.balance_after, posting.currency),
            },
        )
    if entry.balances and not remote.json:
        print()
        show_balances(remote, entry.balances)


def show_batch(
    remote: Remote, results: Sequence[Item], label: Callable[[Any], str], names: Sequence[str] = ()
) -> None:
    """Print the outcome of each item of a batch, and exit with 1 if any was refused."""
    shown = [
        {"error": _problem(result)} if isinstance(result, BahiError) else result
        for result in results
    ]
    if remote.json:
        print_json(shown)
    else:
        outcomes = [
            f"{result.code}: {result.message}" if isinstance(result, BahiError) else label(result)
            for result in results
        ]
        print_table(["Item", "Outcome"], zip(names or itertools.count(), outcomes, strict=False))
    if any(isinstance(result, BahiError) for result in results):
        sys.exit(1)


def show_history(remote: Remote, history: Iterable[Note] | None) -> None:
    """Print the history of a payment or the like. Its JSON has the history already."""
    if history and not remote.json:
        print()
        print_table(["When", "What"], [(remote.time(step.at), step.note) for step in history])


def show_differences(differences: Iterable[Difference]) -> None:
    """Print what a chart adds, changes and removes."""
    for difference in differences:
        print(printable(f"{_SIGNS[difference.change]} {difference.of} {difference.name}"))
        for detail in difference.details:
            print(f"    {printable(detail)}")


def debit(remote: Remote, amount: int, currency: str) -> str:
    """Format an amount for the Debit column, which is blank for a credit."""
    return remote.money(amount, currency) if amount > 0 else Figure()


def document(value: object) -> str:
    """Return metadata or the like as one line of JSON, or nothing if it is empty."""
    return _encode(value).decode() if value else ""


def _problem(error: BahiError) -> dict[str, object]:
    names = ("code", "detail", "message", "account", "field", "currency", "amount", "amounts")
    return {name: value for name in names if (value := getattr(error, name)) not in (None, {})}


def _exact(value: object) -> object:
    """Turn each amount that JavaScript or jq would round into a string, as the API does."""
    match value:
        case dict():
            own = ("metadata", "source")
            return {name: part if name in own else _exact(part) for name, part in value.items()}
        case list() | tuple():
            return [_exact(part) for part in value]
        case int():
            return exact(value)
    return value
