"""Checks a shard's chain of manifests, some links at a time. It opens no Parquet file."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding
from bahi.features.audit.seals import manifests
from bahi.features.audit.seals.chains import Walk
from bahi.features.audit.seals.continuity import RESTORE_REMEDY, SQL, check_not_restored
from bahi.features.audit.seals.manifests import Chain, Link, Loss, Seal
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.vault.vault_layout import TABLES, file_name, folder_of

LINKS_AT_ONCE = 200

Visit = Callable[[Link], None]  # It is given each link that the ledger signed, oldest first.
Pace = Callable[[], AbstractAsyncContextManager[None]]  # It is entered for each step.


async def check_chain(
    auditor: Auditor, journal: Journal, public_key: Path | None = None, *, paced: Pace = nullcontext
) -> tuple[Walk, list[Finding]]:
    """Check a shard's manifests, and that the database goes on from the last."""
    walk, findings = await check_links(auditor, journal, public_key, paced=paced)
    if walk.last:
        try:
            async with paced():
                await check_not_restored(journal.rows, walk.last)
        except EvidenceError as error:
            findings.append(Finding("seals", str(error), journal.name))
    return walk, findings


async def check_links(
    auditor: Auditor,
    journal: Journal,
    public_key: Path | None = None,
    *,
    visit: Visit | None = None,
    paced: Pace = nullcontext,
) -> tuple[Walk, list[Finding]]:
    """Check that the vault has every link that the ledger made, and no file of any other."""
    async with paced():
        # All that follows a seal is read before the seals, so a sealer at work raises no alarm.
        [noted] = await journal.rows.fetch(SQL["status"])
        strays = set(await files_of(auditor, journal.number))
        numbers = await in_thread(manifests.seal_numbers, auditor.vault, journal.number)
        chain = Chain(auditor.id, journal.number, journal.name)
        walk, findings = await _begin(auditor, chain, public_key)

    problems = []
    if (stored := max(numbers, default=0)) < (noted["number"] or 0):
        gone = manifests.missing(stored + 1, noted["number"])
        problems.append(f"{gone} from the vault {auditor.vault}")
    for some in [] if findings else _in_steps(numbers):
        async with paced():
            links = await in_thread(walk.follow, some)
            notes = await journal.rows.query(SQL["notes"], numbers=some)
        digests = {note["number"]: note["digest"] for note in notes}
        for link in links:
            if digests.get(link.number) not in (None, link.signed.digest):
                problems.append(f"{link} is not the one that the ledger made")
            strays.difference_update(_files_in(link))
            if visit:
                visit(link)
    findings += walk.findings

    if not findings and not problems:
        first_seq, after_loss = manifests.next_place(walk.last)
        if (pruned := noted["pruned"]) >= first_seq:
            problems.append(f"records {first_seq} to {pruned} were pruned, and no seal has them")
        strays -= {file_name(journal.number, table, first_seq, after_loss) for table in TABLES}
        # A query over the warehouse would count them.
        problems += [f"{name} belongs to no seal" for name in sorted(strays)]
    return walk, findings + [Finding("seals", problem, journal.name) for problem in problems]


async def check_vanished(
    auditor: Auditor, chain: Chain, public_key: Path | None = None
) -> tuple[Walk, list[Finding]]:
    """Check the chain of a shard that the ledger lacks. It must end with the loss of everything."""
    walk, findings = await check_vanished_links(auditor, chain, public_key)
    if not isinstance(walk.last, Loss) or walk.last.statement.last_kept_seq:
        detail = (
            f"the vault has a shard-{chain.shard}, the ledger none: the database has been "
            f"restored to an earlier point. {RESTORE_REMEDY}"
        )
        findings.append(Finding("seals", detail))
    return walk, findings


async def check_vanished_links(
    auditor: Auditor, chain: Chain, public_key: Path | None = None, *, visit: Visit | None = None
) -> tuple[Walk, list[Finding]]:
    """Check the signatures and order of the links of a shard that the ledger lacks."""
    numbers = await in_thread(manifests.seal_numbers, auditor.vault, chain.shard)
    walk, findings = await _begin(auditor, chain, public_key)
    for some in [] if findings else _in_steps(numbers):
        for link in await in_thread(walk.follow, some):
            if visit:
                visit(link)
    return walk, findings + walk.findings


async def seals_of(done: Walk) -> AsyncIterator[Seal]:
    """Yield the signed seals of a chain that has been walked, by reading them again.

    Raise EvidenceError at the end if the chain is no longer as it was.
    """
    if not done.last:
        return
    again = Walk(done.vault, done.keys, done.chain)
    stored = await in_thread(manifests.seal_numbers, done.vault, done.chain.shard)
    for some in _in_steps([number for number in stored if number <= done.last.number]):
        for link in await in_thread(again.follow, some):
            if isinstance(link, Seal):
                yield link
    if again.last != done.last or not set(again.findings) <= set(done.findings):
        raise EvidenceError(f"the seals of shard {done.chain.shard_name} changed during the check")


async def files_of(auditor: Auditor, shard: int) -> list[str]:
    """Return the names of all of a shard's Parquet files."""
    folders = [await in_thread(auditor.vault.names, folder_of(shard, table)) for table in TABLES]
    return [name for names in folders for name in names if name.endswith(".parquet")]


async def _begin(
    auditor: Auditor, chain: Chain, public_key: Path | None
) -> tuple[Walk, list[Finding]]:
    """Return a walk at the start of a chain, with a finding if no key can be trusted."""
    try:
        keys = await in_thread(signing_keys.trusted_keys, auditor.data, auditor.vault, public_key)
    except EvidenceError as error:
        return Walk(auditor.vault, [], chain), [Finding("seals", str(error), chain.shard_name)]
    return Walk(auditor.vault, keys, chain), []


def _in_steps(numbers: list[int]) -> list[list[int]]:
    return [numbers[at : at + LINKS_AT_ONCE] for at in range(0, len(numbers), LINKS_AT_ONCE)]


def _files_in(link: Link) -> list[str]:
    if isinstance(link, Loss):
        return link.statement.files
    return [link.file(table) for table in TABLES]
