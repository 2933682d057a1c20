"""Running a batch on several shards, with the outcome of running its items in order.

A wave has as many jobs as can run at once. Where each job needs the money of the one before, every
wave is short. So plain entries have their keys and reserves made ready for many waves at once, and
a wave's parts travel with the next wave, which then costs one commit.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from bahi.domain.commands import Announce, Command, FollowUp, Post, depends_on
from bahi.domain.decide import Verdict, must_wait
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import Entry
from bahi.domain.sharding.messages import KeyOwnership, Routing
from bahi.ledger.books import Books
from bahi.ledger.sharding import early_reserves, key_ownership, parts, sagas
from bahi.ledger.sharding.homes import Job
from bahi.ledger.sharding.patience import Patience

_WAVE_JOBS = 250  # For one home. A wave is not sliced, so single posts wait for it.

Wave = list[Job]


async def run(books: Books, waiting: list[Job], verdicts: dict[int, Verdict]) -> None:
    """Decide every job, and note each verdict under its job's index as soon as it is reached."""
    patience, most, has_waited = Patience(), _WAVE_JOBS, False
    while waiting:
        waves = _first_waves(waiting, most)
        tried = list(chain(*waves))
        ready = await _with_keys(books, tried, confirm=patience.has_waited)
        # After a wait, go the long way, which reserves only for an entry that its home has tried.
        if not has_waited and _are_plain(tried):
            ready = await early_reserves.reserve(books, ready)
        in_order = iter(ready)
        waves = [list(islice(in_order, len(wave))) for wave in waves]
        cause = await _run_waves(books, waves, verdicts)

        undecided = [job for job in tried if job.index not in verdicts]
        if not (waiting := undecided + waiting[len(tried) :]):
            return
        if decided := len(tried) - len(undecided):
            patience = Patience()
        else:
            has_waited = True
            await patience.wait(cause)
        # What was reserved for the jobs that must wait was wasted, so try fewer next time.
        most = min(2 * (decided + 1 if undecided else most), _WAVE_JOBS)
        _check_delivered([verdicts[job.index] for job in tried if job.index in verdicts], waiting)


def _first_waves(jobs: list[Job], most: int) -> list[Wave]:
    """Return the first wave, and those after it whose keys and reserves can be got with its own."""
    if len(jobs) == 1:
        return [jobs]
    waves: list[Wave] = []
    keys: set[str | None] = set()
    count = 0
    for wave in _waves(jobs, most):
        its_keys = {job.request.key for job in wave} - {None}
        if not _are_plain(wave) or not keys.isdisjoint(its_keys):
            return waves or [wave]
        waves.append(wave)
        keys |= its_keys
        count += len(wave)
        if count >= most:
            break
    return waves


def _are_plain(jobs: list[Job]) -> bool:
    return all(early_reserves.is_plain(job.request.command) for job in jobs)


def _waves(jobs: Sequence[Job], most: int) -> Iterator[Wave]:
    """Cut jobs into runs that can each be decided at once.

    One home applies its jobs in order, so they may share its accounts. They may share another
    shard's too, which judges their reserves in order, unless they go by what they read there.
    """
    wave: Wave = []
    users: dict[object, object] = {}
    sizes: Counter[int] = Counter()
    for job in jobs:
        visitor = object() if _goes_by_balances(job.request.command) else job.home
        needs: dict[object, object] = {
            (name, shard): job.home if shard == job.home else visitor
            for name, shard in job.places.items()
        }
        if job.request.key is not None:
            needs[job.request.key] = job.home
        clashes = any(users.get(thing, user) != user for thing, user in needs.items())
        if clashes or sizes[job.home] == most:
            yield wave
            wave, users, sizes = [], {}, Counter()
        wave.append(job)
        users |= needs
        sizes[job.home] += 1
    yield wave


def _goes_by_balances(command: Command) -> bool:
    """Return whether a command depends on balances. Force does, since it lists shortfalls."""
    if isinstance(command, Post):
        return bool(command.force or command.draw or depends_on(command))
    return not isinstance(command, FollowUp) or command.force


async def _with_keys(books: Books, jobs: list[Job], *, confirm: bool) -> list[Job]:
    """Pass each job's key to its home. A job whose key is used goes to replay where it was."""
    wanted = {job.request.key: job.home for job in jobs if job.request.key is not None}
    notices = {job.request.key for job in jobs if isinstance(job.request.command, Announce)}
    held = await key_ownership.claim(books, wanted, confirm=confirm, lasting=notices)
    routed = []
    for job in jobs:
        key = held.get(job.request.key or "") or KeyOwnership(job.home)
        if key.is_used:
            routed.append(replace(job, home=key.shard, routing=Routing(None)))
        else:
            routed.append(
                replace(job, routing=Routing(key.passes if key.shard == job.home else None))
            )
    return routed


def _check_delivered(verdicts: list[Verdict], waiting: list[Job]) -> None:
    """Fail rather than judge an item before an earlier one has reached its accounts."""
    entries = [verdict.result for verdict in verdicts if isinstance(verdict.result, Entry)]
    behind = {name for entry in entries if entry.in_transit for name in entry.accounts}
    if behind and any(behind.intersection(job.places) for job in waiting):
        raise Fault(Code.UNAVAILABLE, "an earlier item is in transit")


async def _run_waves(books: Books, waves: list[Wave], verdicts: dict[int, Verdict]) -> object:
    """Run waves until a job must wait or an entry is in transit. Return why one must wait."""
    ahead = deque(waves)
    undelivered: dict[int, Entry] = {}
    try:
        while True:
            wave = ahead.popleft()
            next_home = _only_home(ahead[0]) if ahead else None
            indexes = [*undelivered, *(job.index for job in wave)]
            causes = await _run_wave(books, wave, undelivered, next_home, verdicts)
            if not ahead:
                break
            results = {index: verdicts[index].result for index in indexes if index in verdicts}
            entries = {n: result for n, result in results.items() if isinstance(result, Entry)}
            undelivered = {index: entry for index, entry in entries.items() if entry.follows}
            if causes or any(entry.in_transit for entry in entries.values()):
                delivered = await parts.delivered(books.shards, list(undelivered.values()))
                verdicts.update(zip(undelivered, map(Verdict, delivered), strict=True))
                break
    finally:
        if ahead:
            await sagas.release_unused(books, chain(*ahead))
    return causes[0] if causes else None


def _only_home(wave: Wave) -> int | None:
    """Return the home of a wave that is one commit, and so can take earlier parts along."""
    home = wave[0].home
    return home if all(job.home == home and not sagas.must_rehearse(job) for job in wave) else None


async def _run_wave(
    books: Books,
    wave: Wave,
    arriving: dict[int, Entry],
    next_home: int | None,
    verdicts: dict[int, Verdict],
) -> list[object]:
    """Note the verdicts that it reaches, and return why each other job must wait."""
    causes: list[object] = []

    async def run_at_home(jobs: list[Job]) -> None:
        reached = await sagas.carry_out(books, jobs, list(arriving.values()), next_home)
        for index, verdict in zip([*arriving, *(job.index for job in jobs)], reached, strict=True):
            if must_wait(verdict.result):
                causes.append(verdict.result)
            else:
                verdicts[index] = verdict

    groups: dict[int, list[Job]] = {}
    for job in wave:
        groups.setdefault(job.home, []).append(job)
    if len(groups) == 1:
        await run_at_home(wave)
        return causes
    # All must end before any fault is told, or it could not say whether something happened.
    ended = await asyncio.gather(*map(run_at_home, groups.values()), return_exceptions=True)
    errors = [error for error in ended if error]
    for error in errors:
        if not isinstance(error, Fault) or error.code is Code.OUTCOME_UNKNOWN:
            raise error
    if errors:
        raise errors[0]
    return causes
