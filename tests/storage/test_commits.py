"""Which writes outside the journal may commit at the same time."""

import asyncio
from functools import partial

import pytest

from bahi.storage.postgres import commits
from bahi.storage.postgres.connections import Pool
from tests.support.faults.locks import WAITING

pytestmark = pytest.mark.one_shard

# The test holds this lock, so such a write stays uncommitted, as it would for an absent standby.
STALLS = "SELECT pg_advisory_xact_lock_shared(7)"
STALLED = """
SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
WHERE datname = current_database() AND locktype = 'advisory' AND NOT granted
  AND (objid, objsubid) = (7, 1)
"""


async def under_way(database, subjects):
    """Begin a write for each subject in turn. Return how many have reached their statement."""
    pool = Pool(database.url(), "bahi", size=len(subjects) + 1, deadline_s=60, settings={})
    write = partial(commits.write, pool, STALLS, require_standby=False)
    async with asyncio.TaskGroup() as writes, pool.session() as gate:
        await gate.execute("SELECT pg_advisory_lock(7)")
        for count, subject in enumerate(subjects, start=1):
            writes.create_task(write(subject=subject))
            while len(await gate.fetch(WAITING, "advisory")) < count:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        stalled = await gate.fetchval(STALLED)
        await gate.execute("SELECT pg_advisory_unlock(7)")
    await pool.close()
    return stalled


@pytest.mark.parametrize(
    ("subjects", "at_once"),
    [
        (["pay_1", "pay_2", "pay_3"], 3),
        (["pay_1", "pay_1"], 1),
        (["pay_1", None], 1),
        ([None, "pay_1"], 1),
        ([None, None], 1),
    ],
)
def test_only_writes_for_different_subjects_run_at_once(database, subjects, at_once):
    assert asyncio.run(under_way(database, subjects)) == at_once


def test_only_so_many_sessions_can_be_stuck(database):
    subjects = [f"pay_{number}" for number in range(commits.LANES + 4)]

    assert 1 < asyncio.run(under_way(database, subjects)) <= commits.LANES
