"""A payment costs no more in a ledger that has many accounts."""

import json

import pytest

from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import INDEX_WALKS
from bahi.workflow import settings_records

pytestmark = pytest.mark.one_shard


def test_the_providers_settings_are_found_without_reading_the_accounts_openings(books, database):
    terms = {"type": "liability", "currency": "INR"}
    books.open_accounts([{"name": f"seller:{number}", **terms} for number in range(500)])
    sql, *_ = queries.bind(settings_records.SQL["after"], actions=None, after=None)

    with database.session() as session:
        for name, value in INDEX_WALKS.items():
            session.execute(f"SET {name} = {value}")
        session.execute(f"PREPARE settings AS {sql}")
        [[plan]] = session.query("EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE settings('{provider}', 0)")

    assert json.loads(plan)[0]["Plan"].get("Rows Removed by Filter", 0) == 0
