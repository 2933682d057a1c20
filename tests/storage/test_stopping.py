"""Background work ends when it is told to, whatever the database does just then."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

from bahi.domain.errors import Fault
from bahi.ledger import every
from bahi.storage.postgres.connections import Pool
from tests.support.databases import SERVING
from tests.support.faults.proxy import Proxy

pytestmark = pytest.mark.one_shard


async def ends_when_cancelled(work, under_way):
    task = asyncio.create_task(work)
    await under_way()
    task.cancel()
    await asyncio.wait([task], timeout=10)  # The bound is for a hang.
    return task.cancelled()


def test_a_rollback_that_fails_does_not_hide_that_the_work_was_cancelled(database):
    async def story():
        began = asyncio.Event()
        with Proxy(f"{database.host}/.s.PGSQL.5432") as link:
            url = f"postgresql://{SERVING}@127.0.0.1:{link.port}/{database.name}?sslmode=disable"
            pool = Pool(url, "bahi", size=1, deadline_s=60, settings={})
            await pool.fetch("SELECT")

        # The open connection lasts, but the request to cancel its statement cannot connect.
        async def work():
            with suppress(Fault):
                async with pool.session() as connection, connection.transaction():
                    began.set()
                    await connection.execute("SELECT pg_sleep(1)")

        return await ends_when_cancelled(work(), began.wait)

    assert asyncio.run(story())


def test_a_job_that_swallows_its_cancellation_gets_no_other_round():
    async def job(began):
        began.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1)

    async def story():
        began = asyncio.Event()
        return await ends_when_cancelled(every(0, "a test", partial(job, began)), began.wait)

    assert asyncio.run(story())
