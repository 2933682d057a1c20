"""`schema.sql` shows what the migrations come to."""

import asyncio

from bahi.storage.postgres.connections import connect
from tests.support.databases import OWNER
from tools import schema


def rendered(database, *changes):
    async def run():
        owner = await connect(database.url(OWNER), "the owner")
        try:
            for change in changes:
                await owner.execute(change)
            return await schema.render(owner)
        finally:
            await owner.close()

    return asyncio.run(run())


def test_the_schema_file_matches_a_migrated_database_and_no_other(new_database):
    committed = schema.FILE.read_text("utf-8")
    assert rendered(new_database) == committed, "run `make generate`"

    changed = rendered(new_database, "ALTER TABLE bahi_0.holds ADD note text DEFAULT 'none'")
    assert set(changed.splitlines()) - set(committed.splitlines()) == {
        "    note       text DEFAULT 'none',"
    }
