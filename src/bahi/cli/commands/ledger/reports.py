"""The commands that read balances."""

import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

from cyclopts import Parameter
from msgspec.structs import asdict

from bahi.cli import output
from bahi.cli.options import AsOf, Csv, From, KnownAt, MaxRows, To
from bahi.cli.remote import REMOTE, Remote
from bahi.client.models import CurrencyTotal, Statement
from bahi.client.requests import Period

Replica = Annotated[bool, Parameter(help="Read from a replica, which may be behind.")]

_BALANCES_AT_ONCE = 100


def balance(
    *accounts: str, as_of: AsOf = None, known_at: KnownAt = None, remote: Remote = REMOTE
) -> None:
    """Show the balances of these accounts at one moment, or of the first 100."""
    names = list(accounts)
    if not names:
        names = [
            account.name for account in islice(remote.client.accounts(), _BALANCES_AT_ONCE + 1)
        ]
        if len(names) > _BALANCES_AT_ONCE:
            print("There are more accounts: name them, or see trial-balance.", file=sys.stderr)
            names.pop()
    found = remote.client.balances(names, as_of=as_of, known_at=known_at) if names else []
    output.show_balances(remote, found)


def statement(
    account: str,
    /,
    *,
    start: From = None,
    end: To = None,
    as_of: AsOf = None,
    known_at: KnownAt = None,
    newest_first: bool = False,
    limit: MaxRows = 1000,
    csv: Csv = False,
    replica: Replica = False,
    remote: Remote = REMOTE,
) -> None:
    """Show an account's postings, with a running balance."""
    order: Literal["asc", "desc"] = "desc" if newest_first else "asc"
    period = Period(start=start, end=end, as_of=as_of, known_at=known_at, replica=replica)
    if csv:
        output.print_document(_counted(remote.client.statement_csv(account, order=order, **period)))
    else:
        found = remote.client.statement(account, order=order, **period)
        show_statement(remote, found, limit, newest_first=newest_first)


def restatement(
    account: str,
    /,
    *,
    as_of: str,
    first_known_at: str,
    known_at: KnownAt = None,
    limit: MaxRows = 1000,
    remote: Remote = REMOTE,
) -> None:
    """Show the entries that changed a past balance since it was first known."""
    found = remote.client.restatement(
        account, as_of=as_of, first_known_at=first_known_at, known_at=known_at
    )
    show_statement(remote, found, limit, newest_first=False)


def trial_balance(
    prefix: str | None = None,
    *,
    depth: Annotated[int | None, Parameter(help="Segments of a name that make a group.")] = None,
    start: From = None,
    as_of: AsOf = None,
    known_at: KnownAt = None,
    limit: MaxRows = 1000,
    csv: Csv = False,
    replica: Replica = False,
    remote: Remote = REMOTE,
) -> None:
    """Show opening, debits, credits and closing, by account prefix."""
    period = Period(start=start, as_of=as_of, known_at=known_at, replica=replica)
    if csv:
        output.print_document(_counted(remote.client.trial_balance_csv(prefix, depth, **period)))
        return
    trial = remote.client.trial_balance(prefix, depth, **period)
    _note_freshness(remote, trial.fresh_as_of)
    rows = output.first(trial.rows, limit)
    if remote.json:
        output.print_json({"rows": rows, "totals": trial.totals})
        return

    def figures(row: CurrencyTotal) -> list[str]:
        amounts = (row.opening, row.debits, row.credits, row.closing)
        return [row.currency, *(remote.money(amount, row.currency) for amount in amounts)]

    output.print_table(
        ["Accounts", "Type", "Currency", "Opening", "Debits", "Credits", "Closing"],
        [[row.prefix, row.type, *figures(row)] for row in rows]
        + [["Total", "", *figures(total)] for total in trial.totals],
    )


def totals(
    prefix: str | None = None,
    *,
    as_of: AsOf = None,
    known_at: KnownAt = None,
    remote: Remote = REMOTE,
) -> None:
    """Show the total of all accounts under a prefix, for each currency."""
    output.show_list(
        remote,
        remote.client.totals(prefix, as_of=as_of, known_at=known_at),
        {
            "Currency": lambda total: total.currency,
            "Accounts": lambda total: total.accounts,
            "Normal": lambda total: total.normal,
            "Posted": lambda total: remote.money(total.posted, total.currency),
            "Pending debits": lambda total: remote.money(total.pending_debits, total.currency),
            "Pending credits": lambda total: remote.money(total.pending_credits, total.currency),
        },
    )


def fx_positions(*, as_of: AsOf = None, known_at: KnownAt = None, remote: Remote = REMOTE) -> None:
    """Show what the FX accounts have bought, less what they have sold."""
    output.show_list(
        remote,
        remote.client.fx_positions(as_of=as_of, known_at=known_at),
        {
            "Currency": lambda position: position.currency,
            "Position": lambda position: remote.money(position.position, position.currency),
        },
    )


def shortfalls(*, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """Show the accounts that are below their limit."""
    output.show_balances(remote, output.first(remote.client.shortfalls(), limit))


def show_statement(remote: Remote, found: Statement, limit: int, *, newest_first: bool) -> None:
    """Print up to `limit` lines of a statement, between its opening and closing balances."""
    _note_freshness(remote, found.fresh_as_of)
    lines = output.first(found.lines, limit)
    if remote.json:
        output.print_json({**asdict(found), "lines": lines})
        return
    code = found.currency
    opening = ["Opening", "", "", "", "", "", remote.money(found.opening_balance, code)]
    closing = ["Closing", "", "", "", "", "", remote.money(found.closing_balance, code)]
    rows = [
        [
            remote.time(line.effective_at),
            line.entry_id,
            " ".join(filter(None, [line.kind, None if line.type == "entry" else line.type])),
            line.reference or "",
            output.debit(remote, line.amount, code),
            output.debit(remote, -line.amount, code),
            remote.money(line.balance, code),
        ]
        for line in lines
    ]
    print(f"{found.account}, in {code}, {found.normal}-normal")
    output.print_table(
        ["Effective", "Entry", "Kind", "Reference", "Debit", "Credit", "Balance"],
        [closing, *rows, opening] if newest_first else [opening, *rows, closing],
    )


def _note_freshness(remote: Remote, fresh_as_of: datetime | None) -> None:
    if fresh_as_of:
        print(f"From a replica, as fresh as {remote.time(fresh_as_of)}.", file=sys.stderr)


def _counted(chunks: Iterable[str]) -> Iterator[str]:
    """Yield the chunks of a CSV file. If they go to a file, the terminal shows their progress."""
    show_progress = sys.stderr.isatty() and not sys.stdout.isatty()
    rows = 0
    for chunk in chunks:
        yield chunk
        rows += chunk.count("\r\n")
        if show_progress:
            print(f"\r{rows:,} rows", end="", file=sys.stderr)
    if show_progress:
        print(file=sys.stderr)
