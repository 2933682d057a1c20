"""Each posting reaches the general ledger in exactly one export."""

import csv
import io
import random
from collections import Counter
from datetime import date, datetime, timedelta
from functools import partial
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from bahi.client.errors import Forbidden, InvalidRequest, NotFound
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, unique
from tests.support.servers import ADMIN_KEY, Server, run_bahi

ZONE = ZoneInfo("Asia/Kolkata")
CHART = {
    "accounts": [
        {"name": "cash:{id}", "type": "asset", "currency": "INR", "gl_code": "1000"},
        {"name": "customers:{id}", "type": "liability", "currency": "INR", "gl_code": "2100"},
        {"name": "fees", "type": "revenue", "currency": "INR", "gl_code": "=4000", "shared": True},
    ],
    "templates": [],
}
_MONTHS = count(1)


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = (*database.flags, "--timezone", ZONE.key)
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        Bookkeeper(running.url).apply_chart(CHART)
        yield running


@pytest.fixture
def day(books):
    """The days of a month of the test's own, before which all is exported."""
    first = date(2020, next(_MONTHS), 1)
    books.export_to_gl(first - timedelta(days=1))
    return lambda number: first.replace(day=number)


def at(day, clock="12:00:00"):
    return f"{day}T{clock}+05:30"


def figures(export):
    return [
        (line.day.day, line.gl_code, line.debits, line.credits, line.late) for line in export.lines
    ]


def test_a_day_is_summed_by_code_and_ends_at_the_ledgers_midnight(books, day):
    books.pay("cash:a", "customers:1", 100, effective_at=at(day(1), "00:00:00"))
    books.pay("cash:a", "customers:2", 50, effective_at=at(day(1), "23:59:59.999999"))
    books.pay("customers:1", "customers:2", 7, effective_at=at(day(2), "00:00:00"))
    books.reserve("customers:1", "fees", 5, effective_at=at(day(1)))

    first = books.export_to_gl(day(1))
    assert figures(first) == [(1, "1000", 150, 0, False), (1, "2100", 0, 150, False)]
    [total] = first.totals
    assert (total.lines, total.postings, total.debits, total.credits) == (2, 4, 150, 150)
    assert figures(books.export_to_gl(day(2))) == [(2, "2100", 7, 7, False)]


def test_a_late_entry_is_in_the_next_export_and_in_no_other(books, day):
    books.pay("cash:a", "customers:1", 100, effective_at=at(day(1)))
    first = books.export_to_gl(day(1))
    as_csv = books.gl_export_csv(first.number)
    books.pay("cash:a", "customers:1", 30, effective_at=at(day(1)))

    assert books.export_to_gl(day(1)) == books.gl_export(first.number) == first
    second = books.export_to_gl(day(2))
    assert figures(second) == [(1, "1000", 30, 0, True), (1, "2100", 0, 30, True)]
    assert books.export_to_gl(day(3)).lines == []
    assert books.gl_export_csv(first.number) == as_csv
    assert [export.number - first.number for export in books.gl_exports()][:3] == [2, 1, 0]


def test_accounts_without_a_code_are_exported_and_a_code_stays_text(books, day):
    huge = 10**30
    books.pay(books.bank, "fees", huge, effective_at=at(day(1)))
    export = books.export_to_gl(day(1))
    assert figures(export) == [(1, None, huge, 0, False), (1, "=4000", 0, huge, False)]
    assert export.uncoded_accounts == [books.bank]

    rows = list(csv.DictReader(io.StringIO(books.gl_export_csv(export.number))))
    shown = [(row["row"], row["gl_code"], row["type"]) for row in rows]
    assert shown == [("line", "", "asset"), ("line", "'=4000", "revenue"), ("total", "", "")]
    assert rows[-1]["debits"] == rows[-1]["credits"] == f"{huge // 100}.00"


def test_callers_who_ask_at_once_get_one_export(books, day):
    books.pay("cash:a", "customers:1", 100, effective_at=at(day(1)))
    exports = at_once([partial(books.export_to_gl, day(1))] * 6)
    assert exports == [exports[0]] * 6
    assert exports[0].totals[0].debits == 100
    told = [event.data["number"] for event in books.events(types=["gl_export.made"])]
    assert told.count(exports[0].number) == 1


def test_the_exports_add_up_to_the_trial_balance_though_entries_race_them(books, day):
    chance = random.Random(7)
    names = ["fees", "cash:a", "cash:b", *(f"customers:{n}" for n in range(8))]
    for name in names[1:]:
        books.pay(name, "fees", 1, effective_at=at(day(1)))

    def payment():
        when = at(day(chance.randint(1, 9)), f"{chance.randrange(24):02}:15:00")
        legs = transfer(*chance.sample(names, 2), chance.randint(1, 999))
        return partial(books.post, legs, effective_at=when)

    for number in range(1, 9):
        calls = [payment() for _ in range(16)]
        calls.insert(8, partial(books.export_to_gl, day(number)))
        assert set(codes(at_once(calls))) == {"ok"}
    last = books.export_to_gl(day(9))

    exported = Counter()
    for heading in books.gl_exports():
        for line in books.gl_export(heading.number).lines:
            exported[line.day, line.type, "debits"] += line.debits
            exported[line.day, line.type, "credits"] += line.credits
    booked = Counter()
    for each in {key[0] for key in exported} | {day(number) for number in range(1, 10)}:
        for row in books.trial_balance(start=each, as_of=each).rows:
            booked[each, row.type, "debits"] += row.debits
            booked[each, row.type, "credits"] += row.credits
    assert +exported == +booked
    [total] = books.trial_balance(as_of=day(9)).totals
    assert (last.totals[0].debits_to_date, last.totals[0].credits_to_date) == (
        total.debits,
        total.credits,
    )


def test_an_export_that_could_not_be_stored_loses_nothing(books, database, day):
    books.pay("cash:a", "customers:1", 100, effective_at=at(day(1)))
    database.execute("""
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER fill BEFORE INSERT ON gl_exports EXECUTE FUNCTION fill()
    """)
    assert codes(at_once([partial(books.export_to_gl, day(1))])) == ["unavailable"]
    database.execute("DROP FUNCTION fill CASCADE")
    assert books.export_to_gl(day(2)).totals[0].debits == 100


def test_a_day_must_be_over_and_after_the_last_and_the_key_must_reach_everything(books, day):
    books.export_to_gl(day(5))
    with pytest.raises(InvalidRequest, match="has come as far as"):
        books.export_to_gl(day(4))
    with pytest.raises(InvalidRequest, match="is not over"):
        books.export_to_gl(datetime.now(ZONE).date() + timedelta(days=1))
    with pytest.raises(NotFound):
        books.gl_export(10**20)

    reader, narrow = books.acting_as("reader"), books.acting_as("operator", prefixes=[unique()])
    assert reader.gl_export(1).number == 1
    for call in (partial(reader.export_to_gl, day(6)), partial(narrow.gl_export, 1)):
        with pytest.raises(Forbidden):
            call()


def test_the_command_prints_an_export_as_csv(books, day):
    books.pay("cash:a", "customers:1", 12_345, effective_at=at(day(1)))
    done = run_bahi("gl", "export", day(1), "--csv", BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY)
    assert f"line,{day(1)},1000,asset,INR,false,1,123.45,0.00" in done.stdout
