"""The course of an import: read the whole file, check all of it, and only then post it."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cyclopts import Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.imports.options import counted, list_problems, note_unread
from bahi.cli.options import MaxRows
from bahi.cli.progress import progress
from bahi.cli.remote import Remote
from bahi.cli.retries import with_retries
from bahi.client.errors import BahiError, OutcomeUnknown, Unavailable
from bahi.client.imports import Controls, ControlTotal, Kind, Outcome, controls_of
from bahi.features.imports.items import MAX_WINDOWS
from bahi.features.imports.sources.cells import Currencies
from bahi.features.imports.sources.overdrafts import Forecast
from bahi.features.imports.sources.source import Accounts, Source, stage
from bahi.features.imports.sources.staging import Problems, Staging, Window
from bahi.files.table import Table

_NOUNS = {
    "accounts": ("account", "accounts"),
    "balances": ("balance", "balances"),
    "history": ("entry", "entries"),
}
_NAMES_AT_ONCE = 5000


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The options of every import."""

    dry_run: bool = False
    "Check the file against the books, and change nothing."
    limit: MaxRows = 20


class Importer:
    """Imports one file. Call `read`, and then `finish`."""

    def __init__(
        self,
        kind: Kind,
        file: Path,
        options: ImportOptions,
        remote: Remote,
        currencies: Currencies,
        *,
        force: bool = False,
    ) -> None:
        self._kind = kind
        self._file = file
        self._options = options
        self._remote = remote
        self._client = remote.client
        self._currencies = currencies
        self._force = force
        self._problems = Problems()
        self._staging = Staging(self._problems)
        self._controls: list[Controls] = []
        self._outcomes: list[Counter[str]] = []  # For each window: new, present and refused.

    def read(self, table: Table, source: Source) -> None:
        """Read every row and sort the items into windows, noting each row that is at fault."""
        self._client.look_up_accounts([])  # A key that may not import should hear so at once.
        columns = set(table.columns or ())
        rows = 0
        with progress("Reading", "rows") as report:
            for row in stage(table, source, self._look_up, self._staging, self._problems):
                rows += 1
                columns.update(row.cells)
                report(rows, row.progress)
        note_unread(columns, source.columns)
        with progress("Sorting", "rows") as report:
            done = 0
            for lines in self._staging.assemble(source.item):
                done += lines
                report(done, done / rows)

    def finish(self) -> None:
        """Check every window, and apply them if no row is at fault. Otherwise, exit with 1."""
        self._check()
        if self._problems.count:
            self._give_up()
        if not self._controls:
            raise UsageError(f"{self._file} has no rows to import")
        if len(self._controls) > MAX_WINDOWS:
            raise UsageError(f"{self._file} needs more than {MAX_WINDOWS:,} windows: split it")
        try:
            import_id = None if self._options.dry_run else self._apply()
        except (Unavailable, OutcomeUnknown) as error:
            detail = f"{error.detail}; part of the file may be in: run the same command to resume"
            raise OutcomeUnknown(detail) from None
        self._show(import_id)
        if self._problems.count:
            raise UsageError("once the cause is mended, run the same command to bring the rest in")

    def _look_up(self, names: list[str]) -> Accounts:
        parts = [names[at : at + _NAMES_AT_ONCE] for at in range(0, len(names), _NAMES_AT_ONCE)]
        answers = [with_retries(partial(self._client.look_up_accounts, part)) for part in parts]
        return {account.name: account for answer in answers for account in answer}

    def _check(self) -> None:
        forecast = Forecast(self._look_up, self._currencies)
        done = 0
        with progress("Checking", _NOUNS[self._kind][1]) as report:
            for window in self._staging.windows():
                check = partial(self._client.check_import, self._kind, force=self._force)
                outcomes = with_retries(partial(check, window.items))
                self._controls.append(controls_of(window.items))
                self._outcomes.append(
                    Counter(outcome for outcome in outcomes if isinstance(outcome, str))
                )
                self._note_refusals(window, outcomes)
                if self._kind == "history" and not self._force:
                    entries = zip(window.rows, window.items, outcomes, strict=True)
                    new = [(row, entry) for row, entry, outcome in entries if outcome == "new"]
                    for problem in forecast.overdrafts(new):
                        self._problems.add(*problem)
                done += len(window.items)
                report(done, done / self._staging.count)

    def _apply(self) -> str:
        client = self._client
        name = output.printable(self._file.name).encode()[:255].decode(errors="ignore")
        id = with_retries(partial(client.declare_import, self._kind, name, self._controls)).id
        noted = with_retries(
            lambda: {stored.number for stored in client.import_windows(id) if stored.refused == 0}
        )
        done = 0
        with progress("Importing", _NOUNS[self._kind][1]) as report:
            for number, window in enumerate(self._staging.windows(), 1):
                tally = self._outcomes[number - 1]
                # The import's own record is not enough, as a shard may have been restored since.
                if tally["new"] or number not in noted:
                    apply = partial(client.apply_window, id, number, force=self._force)
                    outcomes = with_retries(partial(apply, window.items))
                    refused = self._note_refusals(window, outcomes)
                    tally.update(new=-refused, refused=refused)
                done += len(window.items)
                report(done, done / self._staging.count)
        return id

    def _note_refusals(self, window: Window, outcomes: Sequence[Outcome]) -> int:
        before = self._problems.count
        for row, outcome in zip(window.rows, outcomes, strict=True):
            if isinstance(outcome, BahiError):
                self._problems.add(row, f"{outcome.code}: {outcome.message}")
        return self._problems.count - before

    def _give_up(self) -> None:
        if self._remote.json:
            output.print_json({"id": None, "problems": self._listed_problems()})
        else:
            list_problems(self._file, self._problems, self._options.limit)
        problems = counted(self._problems.count, "problem")
        raise UsageError(f"{self._file} has {problems}; nothing was imported")

    def _listed_problems(self) -> list[dict[str, object]]:
        return [problem._asdict() for problem in output.first(self._problems, self._options.limit)]

    def _show(self, import_id: str | None) -> None:
        tally = sum(self._outcomes, Counter())
        totals = _summed([total for controls in self._controls for total in controls.totals])
        if self._remote.json:
            counts = {name: tally[name] for name in ("new", "present", "refused")}
            problems = self._listed_problems()
            output.print_json({"id": import_id, **counts, "totals": totals, "problems": problems})
            return
        new = counted(tally["new"], *_NOUNS[self._kind])
        phrases = [f"{new} imported" if import_id else f"Dry run: {new} would be imported"]
        phrases += [f"{tally['present']:,} already in the books"] if tally["present"] else []
        phrases += [f"{tally['refused']:,} refused"] if tally["refused"] else []
        print(", ".join(phrases) + ".")
        if totals:
            _show_totals(self._remote, totals)
        sys.stdout.flush()
        list_problems(self._file, self._problems, self._options.limit)


def _show_totals(remote: Remote, totals: list[ControlTotal]) -> None:
    columns: dict[str, Callable[[ControlTotal], object]] = {
        "In the file": lambda total: total.currency,
        "Debits": lambda total: remote.money(total.debits, total.currency),
        "Credits": lambda total: remote.money(total.credits, total.currency),
    }
    output.show_list(remote, totals, columns)


def _summed(totals: list[ControlTotal]) -> list[ControlTotal]:
    return [
        ControlTotal(
            currency,
            sum(total.debits for total in totals if total.currency == currency),
            sum(total.credits for total in totals if total.currency == currency),
        )
        for currency in sorted({total.currency for total in totals})
    ]
