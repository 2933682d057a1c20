"""Runs scheduled checks at once and without rests, for a close or the end of a day."""

from collections.abc import Callable

from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import follower
from bahi.features.audit.checks.follower import SQL
from bahi.features.audit.checks.reader import Reader
from bahi.features.audit.checks.scans import CHAIN, HEAD, SCHEDULED, SEALS
from bahi.features.audit.findings import Finding, Progress, counter, silently
from bahi.features.audit.seals import manifests
from bahi.features.audit.vault_access import in_thread, vault_faults
from bahi.ledger import Books
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

_MOST_FINDINGS = 200  # Of each shard.


async def check_now(books: Books, auditor: Auditor, progress: Progress = silently) -> list[Finding]:
    """Check every record that the schedule has not reached, and return all known findings.

    Earlier faults are checked again, so that one which has been mended is not among them.
    """
    journals = (await auditor.journals())[: len(books.shards)]
    cursors = [(await journal.rows.fetch(SQL["cursor"]))[0] for journal in journals]
    advance = counter(sum(head - checked for checked, head in cursors), progress)
    found: list[Finding] = []
    for journal, (checked, head) in zip(journals, cursors, strict=True):
        reader = Reader(auditor, journal)
        known = queries.bind(SQL["findings"], limit=_MOST_FINDINGS)
        faults = [row for row in await journal.rows.fetch(*known) if row["level"] == "fault"]
        places = {(HEAD.name, 0), *((row["patrol"], row["place"]) for row in faults)}
        for name, place in places - {(CHAIN.name, 0)}:
            await follower.check_and_store(reader, SCHEDULED[name], place, place)
        await follower.check_and_store(reader, CHAIN, 0, 0)
        while checked < head:
            through = max(await follower.check_next(reader), checked)
            advance(through - checked)
            checked = through
        found += [_finding_of(journal.name, row) for row in await journal.rows.fetch(*known)]
    return found


async def check_every_seal(
    auditor: Auditor,
    passed: dict[int, int],
    save: Callable[[dict[int, int]], None],
    progress: Progress,
) -> None:
    """Check all sealed records now, and remember what is wrong as the schedule would.

    `passed` has the last seal of each shard up to which all are found sound. It is moved on and
    given to `save`, in a thread, after each step, so that a check can go on after a crash.
    """
    lasts = {}
    with vault_faults():
        for journal in await auditor.journals():
            numbers = await in_thread(manifests.seal_numbers, auditor.vault, journal.number)
            lasts[journal] = max(numbers, default=0)
    advance = counter(sum(lasts.values()), progress)
    advance(sum(passed.values()))
    for journal, last in lasts.items():
        reader = Reader(auditor, journal)
        checked, is_sound = passed.get(journal.number, 0), True
        while checked < last:
            high = min(await SEALS.end_of_step(reader, checked + 1), last)
            if await follower.check_and_store(reader, SEALS, checked + 1, high):
                is_sound = False  # A crash may lose the stored finding, so it must be found again.
            if is_sound:
                passed[journal.number] = high
                await in_thread(save, passed)
            advance(high - checked)
            checked = high


def _finding_of(shard: str, row: Row) -> Finding:
    return Finding(row["name"], row["detail"], shard, row["seq"], row["account"], row["level"])
