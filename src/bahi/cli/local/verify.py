"""bahi verify, bahi rebuild, bahi checks and bahi open-items"""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.local.options import HERE, Json, Local, system_user
from bahi.cli.progress import Report, progress, slower_of_two
from bahi.cli.remote import LOCAL, Remote
from bahi.features.audit.findings import Finding

if TYPE_CHECKING:
    from bahi.features.audit.auditor import Auditor
    from bahi.features.audit.checks.rebuilds import Rebuilt

_MOST_SHOWN = 100  # Of each check and level.


@dataclass
class _Tally:
    """It counts every finding and keeps the first, so that a ruined table fills no memory."""

    shown: dict[Finding, None] = field(default_factory=dict)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, finding: Finding) -> None:
        if finding not in self.shown:
            self.counts[finding.level, finding.check] += 1
            if self.counts[finding.level, finding.check] <= _MOST_SHOWN:
                self.shown[finding] = None

    def count(self, level: str) -> int:
        return sum(count for (its, _), count in self.counts.items() if its == level)


def verify(
    *,
    pack: Path | None = None,
    public_key: Path | None = None,
    json: Json = False,
    local: Local = HERE,
) -> None:
    """Run every check on the raw rows. It only reads. Exits with 1 if anything is wrong.

    Parameters
    ----------
    pack
        Check this audit pack instead, with no database. It needs --public-key.
    public_key
        The key that the seals must be signed with. Default: those in the data folder.
    """
    if pack:
        _conclude(_check_pack(pack, public_key), "The pack is", json)
    else:
        _conclude(_check_books(local, public_key), "The books are", json)


def _check_pack(pack: Path, public_key: Path | None) -> _Tally:
    if not public_key:
        raise UsageError("--pack needs --public-key, the file that `bahi audit key` printed")
    from bahi.features.audit.packs.pack_checks import check_pack

    tally = _Tally()
    with _evidence("Checking the pack") as shown:
        for finding in check_pack(pack, public_key, shown):
            tally.add(finding)
    return tally


def _check_books(local: Local, public_key: Path | None) -> _Tally:
    from bahi.features.audit.checks import verification
    from bahi.features.audit.checks.owners import check_owners
    from bahi.features.audit.closes.close_checks import check_closes
    from bahi.features.banking.claims import CLAIMS as OF_BANKING
    from bahi.features.payments.claims import CLAIMS as OF_PAYMENTS

    tally = _Tally()

    async def check_rows(auditor: "Auditor", shown: Report) -> None:
        async for _, _, placed in verification.verify(auditor, shown):
            tally.add(placed.finding)
        async for finding in check_owners(auditor, {**OF_PAYMENTS, **OF_BANKING}):
            tally.add(finding)

    async def run(auditor: "Auditor") -> None:
        # Together, since the seals are this process's work, and the rows are PostgreSQL's.
        with _evidence("Checking the books and their seals") as shown:
            of_rows, of_seals = slower_of_two(shown)
            rows = asyncio.create_task(check_rows(auditor, of_rows))
            try:
                findings = await _check_seals(auditor, public_key, of_seals)
                findings += await _check_key(auditor)
                for finding in findings + await check_closes(auditor, public_key):
                    tally.add(finding)
                await rows
            finally:
                rows.cancel()
                await asyncio.gather(rows, return_exceptions=True)

    local.inspect(run, uses_keys=not public_key)
    return tally


async def _check_seals(auditor: "Auditor", public_key: Path | None, shown: Report) -> list[Finding]:
    from bahi.features.audit.pruning.archive_checks import check_archive
    from bahi.features.audit.seals.seal_checks import check_seals

    findings = await check_seals(auditor, public_key, shown)
    if any(it.level == "fault" for it in findings):
        return findings
    return findings + await check_archive(auditor)


async def _check_key(auditor: "Auditor") -> list[Finding]:
    from bahi.features.audit.binding import check_key
    from bahi.features.audit.signing_keys import EvidenceError

    try:
        await check_key(auditor)
    except EvidenceError as error:
        return [Finding("seals", str(error))]
    return []


@contextmanager
def _evidence(doing: str) -> Iterator[Report]:
    from bahi.features.audit.signing_keys import EvidenceError

    try:
        with progress(doing, "records") as shown:
            yield shown
    except (EvidenceError, OSError) as error:
        raise UsageError(str(error)) from None


def _conclude(tally: _Tally, subject: str, json: bool) -> None:
    faults, warnings = tally.count("fault"), tally.count("warning")
    levels = ("note", "warning", "fault")
    findings = sorted(
        tally.shown, key=lambda it: (levels.index(it.level), it.shard or "", it.check, it.seq or 0)
    )
    left_out = tally.counts.total() - len(findings)
    if json:
        counts = {"faults": faults, "warnings": warnings, "left_out": left_out}
        output.print_json({"sound": not faults, **counts, "findings": findings})
    else:
        _print_findings(findings)
        if left_out:
            print(f"{left_out:,} more like these are left out.")
        verdict = "NOT sound" if faults else "sound"
        print(f"{subject} {verdict}. Faults: {faults:,}. Warnings: {warnings:,}.")
    if faults:
        sys.exit(1)


def rebuild(*, json: Json = False, local: Local = HERE) -> None:
    """Restore from the journal whatever has drifted from it, and lift quarantines.

    It changes nothing while the journal itself fails a check. Servers may go on running.
    """
    from bahi.features.audit.checks import rebuilds

    async def run(auditor: "Auditor") -> "Rebuilt":
        with _evidence("Checking the seals") as shown:
            of_seals = await _check_seals(auditor, None, shown)
        async with local.books(auditor) as books:
            with progress("Checking the books", "records") as shown:
                return await rebuilds.rebuild(books, auditor, system_user(), of_seals, shown)

    done = local.audit(run)
    if json:
        output.print_json(done)
    elif done.refused_for:
        _print_findings(done.refused_for[:_MOST_SHOWN])
    else:
        _print_findings(done.mended[:_MOST_SHOWN], "mended")
        _print_findings(done.remaining[:_MOST_SHOWN])
        print(f"Faults mended: {len(done.mended):,}. Quarantines lifted: {len(done.released):,}.")
    if done.refused_for:
        raise UsageError("nothing was rebuilt, since the journal itself is in doubt: restore it")
    if done.remaining:
        raise UsageError(
            "what remains needs a reversal, if it is `managed`, or else the database's owner"
        )


def _print_findings(findings: Sequence[Finding], label: str | None = None) -> None:
    for it in findings:
        shard = "" if it.shard is None else f", shard {it.shard}"
        print(output.printable(f"{label or it.level} ({it.check}{shard}): {it.detail}"))


def checks(*, remote: Remote = LOCAL) -> None:
    """Show what the scheduled checks have found. Exits with 1 if anything is wrong."""
    state = remote.client.checks()
    if remote.json:
        output.print_json(state)
    else:
        rows = []
        for it in state.shards:
            rounds = [at for at in it.patrols.values() if at]
            last = remote.time(min(rounds)) if len(rounds) == len(it.patrols) else "not yet"
            rows.append((it.name, it.records, it.checked_through, last, it.faults, it.warnings))
        columns = ["Shard", "Records", "Checked", "All patrolled", "Faults", "Warnings"]
        output.print_table(columns, rows)
        for found in state.findings:
            where = f"{found.check}, shard {found.shard}"
            print(output.printable(f"{found.level} ({where}): {found.detail}"))
    if not state.sound:
        sys.exit(1)


def open_items(account: str, /, *, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List what is open on a clearing account, by reference.

    Parameters
    ----------
    limit
        0 shows all.
    """
    output.show_list(
        remote,
        output.first(remote.client.open_items(account), limit),
        {
            "Reference": lambda it: it.reference or "(none)",
            "Amount": lambda it: remote.money(it.amount, it.currency),
            "Since": lambda it: remote.time(it.since),
            "Age": lambda it: f"{timedelta(seconds=it.age_seconds)}{', overdue' * it.overdue}",
        },
    )
