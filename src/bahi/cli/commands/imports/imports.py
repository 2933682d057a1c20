"""bahi import"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.commands.imports.importer import Manner, Run
from bahi.cli.commands.imports.options import PositiveSide, last_instant
from bahi.cli.remote import LOCAL, Remote
from bahi.cli.table_options import AS_SAVED, FileOptions, naming
from bahi.client.imports import Import, ImportWindow
from bahi.features.imports.sources.accounts import AccountsFile
from bahi.features.imports.sources.balances import Balances, BalancesFile
from bahi.features.imports.sources.history import HistoryFile
from bahi.files.table import Table

imports = App(name="import", help="Bring in accounts, balances and history from another system.")

Force = Annotated[bool, Parameter(help="Waive funds, ceilings and limits, if the key may force.")]

_FOR_REAL = Manner()


@imports.command(sort_key=1)
def accounts(
    file: Path,
    /,
    *,
    manner: Manner = _FOR_REAL,
    reading: FileOptions = AS_SAVED,
    remote: Remote = LOCAL,
) -> None:
    """Open the accounts in a file with the columns account, type and currency."""
    currencies = remote.currencies
    run = Run("accounts", file, manner, remote, currencies)
    with naming(file):
        table = Table(file, AccountsFile.columns, reading, remote.zone)
        run.read(table, AccountsFile(currencies))
    run.finish()


@imports.command(sort_key=2)
def balances(
    file: Path,
    /,
    *,
    as_of: Annotated[str, Parameter(help="The day at whose end they stood, or a time.")],
    positive: PositiveSide = None,
    force: Force = False,
    manner: Manner = _FOR_REAL,
    reading: FileOptions = AS_SAVED,
    remote: Remote = LOCAL,
) -> None:
    """Post opening balances from the columns account and balance, or account, debit and credit."""
    currencies = remote.currencies
    instant = last_instant(as_of, remote.zone)
    run = Run("balances", file, manner, remote, currencies, force=force)
    with naming(file):
        table = Table(file, BalancesFile.columns, reading, remote.zone)
        amounts = Balances(table.columns, positive)
        run.read(table, BalancesFile(currencies, amounts, instant))
        amounts.check_signs()
    run.finish()


@imports.command(sort_key=3)
def history(
    file: Path,
    /,
    *,
    force: Force = False,
    manner: Manner = _FOR_REAL,
    reading: FileOptions = AS_SAVED,
    remote: Remote = LOCAL,
) -> None:
    """Post past entries from the columns entry, date, account, and amount or debit and credit."""
    currencies = remote.currencies
    run = Run("history", file, manner, remote, currencies, force=force)
    with naming(file):
        table = Table(file, HistoryFile.columns, reading, remote.zone)
        run.read(table, HistoryFile(currencies))
    run.finish()


@imports.command(name="list", sort_key=4)
def list_imports(*, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List imports, newest first."""
    columns: dict[str, Callable[[Import], object]] = {
        "Import": lambda it: it.id,
        "Kind": lambda it: it.kind,
        "File": lambda it: it.name,
        "Status": lambda it: it.status.replace("_", " "),
        "Items": lambda it: f"{it.items:,}",
        "Refused": lambda it: f"{it.refused:,}",
        "Windows": lambda it: f"{it.applied_windows:,} of {it.windows:,}",
        "Begun": lambda it: f"{remote.time(it.created_at)} by {it.created_by}",
    }
    output.show_list(remote, output.first(remote.client.imports(), limit), columns)


@imports.command(sort_key=5)
def windows(id: str, /, *, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List an import's windows, with their checksums and control totals."""

    def sums(window: ImportWindow, side: str) -> str:
        amounts = [(getattr(it, side), it.currency) for it in window.totals]
        return ", ".join(f"{remote.money(amount, code)} {code}" for amount, code in amounts)

    columns: dict[str, Callable[[ImportWindow], object]] = {
        "Window": lambda it: it.number,
        "Items": lambda it: it.items,
        "Refused": lambda it: it.refused,
        "Debits": lambda it: sums(it, "debits"),
        "Credits": lambda it: sums(it, "credits"),
        "Applied": lambda it: remote.time(it.applied_at),
        "Checksum": lambda it: it.checksum,
    }
    output.show_list(remote, output.first(remote.client.import_windows(id), limit), columns)
