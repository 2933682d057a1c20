"""The `bahi import` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.commands.imports.importer import Importer, ImportOptions
from bahi.cli.commands.imports.options import PositiveSide, last_instant
from bahi.cli.options import DEFAULT_READING, FileOptions, Force, MaxRows, errors_naming
from bahi.cli.remote import REMOTE, Remote
from bahi.client.imports import Import, ImportWindow
from bahi.features.imports.sources.accounts import AccountsFile
from bahi.features.imports.sources.balances import Balances, BalancesFile
from bahi.features.imports.sources.history import HistoryFile
from bahi.files.table import Table

imports = App(name="import", help="Bring in accounts, balances and history from another system.")


_DEFAULTS = ImportOptions()


@imports.command(sort_key=1)
def accounts(
    file: Path,
    /,
    *,
    options: ImportOptions = _DEFAULTS,
    reading: FileOptions = DEFAULT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Open the accounts in a file with the columns account, type and currency."""
    currencies = remote.currencies
    importer = Importer("accounts", file, options, remote, currencies)
    with errors_naming(file):
        table = Table(file, AccountsFile.columns, reading, remote.zone)
        importer.read(table, AccountsFile(currencies))
    importer.finish()


@imports.command(sort_key=2)
def balances(
    file: Path,
    /,
    *,
    as_of: Annotated[str, Parameter(help="The day at whose end they stood, or a time.")],
    positive: PositiveSide = None,
    force: Force = False,
    options: ImportOptions = _DEFAULTS,
    reading: FileOptions = DEFAULT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Post opening balances from the columns account and balance, or account, debit and credit."""
    currencies = remote.currencies
    instant = last_instant(as_of, remote.zone)
    importer = Importer("balances", file, options, remote, currencies, force=force)
    with errors_naming(file):
        table = Table(file, BalancesFile.columns, reading, remote.zone)
        amounts = Balances(table.columns, positive)
        importer.read(table, BalancesFile(currencies, amounts, instant))
        amounts.check_signs()
    importer.finish()


@imports.command(sort_key=3)
def history(
    file: Path,
    /,
    *,
    force: Force = False,
    options: ImportOptions = _DEFAULTS,
    reading: FileOptions = DEFAULT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Post past entries from the columns entry, date, account, and amount or debit and credit."""
    currencies = remote.currencies
    importer = Importer("history", file, options, remote, currencies, force=force)
    with errors_naming(file):
        table = Table(file, HistoryFile.columns, reading, remote.zone)
        importer.read(table, HistoryFile(currencies))
    importer.finish()


@imports.command(name="list", sort_key=4)
def list_imports(*, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List imports, newest first."""
    columns: dict[str, Callable[[Import], object]] = {
        "Import": lambda job: job.id,
        "Kind": lambda job: job.kind,
        "File": lambda job: job.name,
        "Status": lambda job: job.status.replace("_", " "),
        "Items": lambda job: output.count(job.items),
        "Refused": lambda job: output.count(job.refused),
        "Windows": lambda job: f"{job.applied_windows:,} of {job.windows:,}",
        "Begun": lambda job: f"{remote.time(job.created_at)} by {job.created_by}",
    }
    output.show_list(remote, output.first(remote.client.imports(), limit), columns)


@imports.command(sort_key=5)
def windows(id: str, /, *, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List an import's windows, with their checksums and control totals."""

    def sums(window: ImportWindow, side: str) -> str:
        return remote.amounts({total.currency: getattr(total, side) for total in window.totals})

    columns: dict[str, Callable[[ImportWindow], object]] = {
        "Window": lambda window: window.number,
        "Items": lambda window: window.items,
        "Refused": lambda window: window.refused,
        "Debits": lambda window: sums(window, "debits"),
        "Credits": lambda window: sums(window, "credits"),
        "Applied": lambda window: remote.time(window.applied_at),
        "Checksum": lambda window: window.checksum,
    }
    output.show_list(remote, output.first(remote.client.import_windows(id), limit), columns)
