"""The commands `bahi verify`, `bahi periods verify` and `bahi rebuild`."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.local.options import LOCAL, Local, system_user
from bahi.cli.options import CloseId, Json
from bahi.cli.progress import Report, progress, slower_of_two
from bahi.features.audit.findings import Finding

if TYPE_CHECKING:
    from bahi.features.audit.auditor import Auditor
    from bahi.features.audit.checks.rebuilds import Rebuilt

_MOST_SHOWN = 100  # Of each check and level.


@dataclass
class _Tally:
    """Counts every finding but keeps only the first few, so that a ruined table fills no memory."""

    shown: dict[Finding, None] = field(default_factory=dict)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, finding: Finding) -> None:
        if finding not in self.shown:
            self.counts[finding.level, finding.check] += 1
            if self.counts[finding.level, finding.check] <= _MOST_SHOWN:
                self.shown[finding] = None

    def count(self, level: str) -> int:
        return sum(count for (found, _), count in self.counts.items() if found == level)


def verify(
    *,
    pack: Path | None = None,
    public_key: Path | None = None,
    json: Json = False,
    local: Local = LOCAL,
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
    with _checking("Checking the pack") as shown:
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

    async def run(auditor: "Auditor") -> None:
        # These run together, as this process checks the seals and PostgreSQL the rows.
        with _checking("Checking the books and their seals") as shown:
            of_rows, of_seals = slower_of_two(shown)
            rows = asyncio.create_task(check_rows(auditor, of_rows))
            try:
                findings = await _check_seals(auditor, public_key, of_seals)
                for finding in findings + await _check_key(auditor):
                    tally.add(finding)
                await rows
            finally:
                rows.cancel()
                await asyncio.gather(rows, return_exceptions=True)
        with _checking("Checking payments, payouts and transfers") as shown:
            async for finding in check_owners(auditor, {**OF_PAYMENTS, **OF_BANKING}, shown):
                tally.add(finding)
        with _checking("Checking the closes", "balances") as shown:
            for finding in await check_closes(auditor, public_key, shown):
                tally.add(finding)

    local.inspect(run, uses_keys=not public_key)
    return tally


async def _check_seals(auditor: "Auditor", public_key: Path | None, shown: Report) -> list[Finding]:
    from bahi.features.audit.pruning.archive_checks import check_archive
    from bahi.features.audit.seals.seal_checks import check_seals

    findings = await check_seals(auditor, public_key, shown)
    if any(finding.level == "fault" for finding in findings):
        return findings
    return findings + await check_archive(auditor, shown)


async def _check_key(auditor: "Auditor") -> list[Finding]:
    from bahi.features.audit.binding import check_key
    from bahi.features.audit.signing_keys import EvidenceError

    try:
        await check_key(auditor)
    except EvidenceError as error:
        return [Finding("seals", str(error))]
    return []


@contextmanager
def _checking(doing: str, things: str = "records") -> Iterator[Report]:
    from bahi.features.audit.signing_keys import EvidenceError

    try:
        with progress(doing, things) as shown:
            yield shown
    except (EvidenceError, OSError) as error:
        raise UsageError(str(error)) from None


def _conclude(tally: _Tally, subject: str, json: bool) -> None:
    faults, warnings = tally.count("fault"), tally.count("warning")
    levels = ("note", "warning", "fault")
    findings = sorted(
        tally.shown,
        key=lambda finding: (
            levels.index(finding.level),
            finding.shard or "",
            finding.check,
            finding.seq or 0,
        ),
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


def verify_close(
    id: CloseId,
    /,
    *,
    public_key: Annotated[Path | None, Parameter(help="Default: the data folder's key.")] = None,
    local: Local = LOCAL,
) -> None:
    """Check a close's signature, and recompute its balances from the postings."""
    from bahi.domain.errors import Refusal
    from bahi.features.audit import signing_keys
    from bahi.features.audit.closes import close_checks
    from bahi.ledger.closes import chosen, stands

    async def check(auditor: "Auditor") -> "tuple[str, list[Finding], bool]":
        if public_key:
            signing_keys.read_public_key(public_key)  # A wrong file is no fault of the books.
        try:
            close = chosen(await close_checks.list_signed(auditor), id)
        except Refusal as refusal:
            raise UsageError(refusal.detail) from None
        with progress("Recomputing", "balances") as report:
            findings = await close_checks.check_close(auditor, close, public_key, progress=report)
        return close.id, findings, await stands((await auditor.journals())[0].rows, close)

    name, findings, is_standing = local.audit(check)
    for finding in findings:
        print(output.printable(f"{finding.level}: {finding.detail}"))
    if any(finding.level == "fault" for finding in findings):
        sys.exit(1)
    if is_standing:
        print(f"{name} is signed by the ledger, and agrees with its books.")
    else:
        print(f"{name} is signed by the ledger, and agreed with its books until it was reopened.")


def rebuild(*, json: Json = False, local: Local = LOCAL) -> None:
    """Restore from the journal whatever has drifted from it, and lift quarantines.

    It changes nothing while the journal itself fails a check. Servers may go on running.
    """
    from bahi.features.audit.checks import rebuilds

    async def run(auditor: "Auditor") -> "Rebuilt":
        with _checking("Checking the seals") as shown:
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
    for finding in findings:
        shard = "" if finding.shard is None else f", shard {finding.shard}"
        print(
            output.printable(f"{label or finding.level} ({finding.check}{shard}): {finding.detail}")
        )
