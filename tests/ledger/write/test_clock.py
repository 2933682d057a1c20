"""Which readings of the clock are believed, and books whose head a wrong one left in the future."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from bahi.client import errors
from bahi.domain import clocks
from bahi.domain.clocks import MARGIN, Reading
from tests.features.banking.branch import IN_MUMBAI, MUMBAI, Branch, example_bank
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer
from tests.support.servers import eventually, run_bahi

pytestmark = pytest.mark.long

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
NOTHING, SECOND, HOUR, DAY = (timedelta(seconds=count) for count in (0, 1, 3600, 86_400))
FORTY_DAYS = 40 * DAY


def reading(after, *, database_error=NOTHING, wall_error=NOTHING, before=NOTHING, since=NOTHING):
    """One that is taken some time after noon, with a wait before it and another since."""
    return Reading(
        NOON + after + database_error,
        after - before,
        NOON + after + since + wall_error,
        after + since,
    )


def jumped(after, by):
    return reading(after, database_error=by, wall_error=by)


AT_NOON = clocks.followed(None, reading(NOTHING))


@pytest.mark.parametrize(
    ("taken", "objection"),
    [
        (reading(FORTY_DAYS), None),  # The machine has slept.
        (reading(DAY, before=HOUR), None),  # The query was slow.
        (reading(DAY, since=HOUR), None),  # The process was paused.
        (reading(DAY, database_error=MARGIN), None),
        (jumped(DAY, -MARGIN), None),
        (reading(DAY, database_error=MARGIN + SECOND), "is 61 seconds ahead of the server's"),
        (reading(DAY, database_error=FORTY_DAYS, since=HOUR), "40 days ahead of the server's"),
        (reading(DAY, database_error=-FORTY_DAYS), "40 days behind the server's"),
        (reading(DAY, wall_error=3 * HOUR), "3 hours behind the server's"),
        (jumped(DAY, FORTY_DAYS), "jumped forward by 40 days"),
        (jumped(DAY, -5 * MARGIN), "jumped back by 5 minutes"),
    ],
)
def test_a_reading_is_believed_only_if_all_three_clocks_agree(taken, objection):
    found = clocks.objection(AT_NOON, taken)
    assert objection in found if objection else found is None


def test_slow_readings_leave_no_false_alarm_and_no_blind_spot():
    origin = clocks.followed(None, reading(HOUR, before=HOUR))
    for taken in (reading(2 * HOUR), reading(3 * HOUR, before=HOUR, since=HOUR)):
        assert clocks.objection(origin, taken) is None
        origin = clocks.followed(origin, taken)
    assert clocks.objection(origin, reading(5 * HOUR)) is None
    assert clocks.objection(origin, jumped(5 * HOUR, 2 * MARGIN))


def test_drift_is_followed_but_small_steps_add_up_to_a_jump():
    origin = AT_NOON
    for day in range(1, 366):  # It gains ten seconds a day, which is an hour in a year.
        taken = jumped(day * DAY, day * 10 * SECOND)
        assert clocks.objection(origin, taken) is None
        origin = clocks.followed(origin, taken)

    origin = clocks.followed(AT_NOON, jumped(SECOND, 50 * SECOND))
    assert clocks.objection(origin, jumped(2 * SECOND, 100 * SECOND))


def test_a_confirmation_vouches_only_for_the_clock_that_it_saw():
    before, confirmed_at = reading(NOTHING), NOON + FORTY_DAYS + SECOND
    assert clocks.confirms(confirmed_at, before, jumped(2 * SECOND, FORTY_DAYS))
    assert clocks.confirms(confirmed_at, before, jumped(DAY, FORTY_DAYS))  # It was paused since.
    assert not clocks.confirms(confirmed_at, before, jumped(2 * SECOND, 2 * FORTY_DAYS))
    assert not clocks.confirms(confirmed_at, before, reading(2 * SECOND))


def is_recent(time):
    return abs(datetime.now(UTC) - time) < HOUR


def warnings_of(server, database):
    done = run_bahi("verify", "--json", "--data", server.data, *database.flags[:4])
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads(done.stdout)["findings"]
    return {finding["check"] for finding in findings if finding["level"] != "note"}


def test_books_whose_head_is_in_the_future_go_by_the_true_time(serve, new_database):
    today = datetime.now(MUMBAI).date()
    server = serve(*new_database.flags, *IN_MUMBAI)
    branch = Branch(server.url, new_database).open_bank(example_bank(str(today - DAY)))
    shards = [str(number % new_database.shards) for number in range(3)]
    asha, ravi, meena = (branch.wallet(1000, shard=shard) for shard in shards)
    limit = {"direction": "debit", "per": "month", "max_amount": 100}
    card = branch.wallet(1000, limits=[limit], shard=shards[1])
    branch.pay(card, asha, 100)
    saver = branch.customer(1_000_000)
    branch.sent(saver, 500)
    hold = branch.reserve(asha, ravi, 50)
    branch.seal()
    server.stop()

    # What one reading 40 days ahead leaves behind. Of three shards, the last one missed it.
    for number in {0, int(shards[1])}:
        with new_database.session(schema=f"bahi_{number}") as session:
            session.execute("""
                UPDATE head SET turn = turn + 1, created_at = now() + interval '40 days';
                UPDATE leases SET renewed_at = now() + '40 days', until = now() + '40 days';
                UPDATE accounts SET tallies = json_build_object('debit/month/', json_build_object(
                    'since', now() + '40 days', 'until', now() + '70 days',
                    'amount', 0, 'count', 0))
                WHERE tallies IS NOT NULL
            """)
    new_database.execute("""
        UPDATE transfers SET hand_out_at = now() + '40 days', due_at = now() + '40 days', tries = 1
    """)
    server.start()

    entries = [branch.pay(*pair, 10) for pair in ((asha, ravi), (ravi, meena), (meena, asha))]
    assert entries[0].created_at > datetime.now(UTC) + 39 * DAY
    assert all(is_recent(entry.effective_at) for entry in entries)
    assert [branch.entry(entry.id).id for entry in entries] == [entry.id for entry in entries]
    with pytest.raises(errors.InvalidRequest, match="five minutes ahead"):
        branch.pay(asha, ravi, 1, effective_at=datetime.now(UTC) + DAY)
    batch = [{"postings": transfer(asha, branch.bank, 1)} for _ in range(30)]
    assert is_recent(branch.entry(branch.post_batch(batch)[-1].id).effective_at)
    assert codes(at_once([lambda: branch.pay(card, meena, 60)] * 2)).count("ok") == 1
    window_end = "SELECT (tallies -> 'debit/month/' ->> 'until')::timestamptz FROM accounts"
    [[until]] = new_database.on_each_shard(f"{window_end} WHERE name = $1", card)
    assert until < datetime.now(UTC) + 32 * DAY

    assert is_recent(branch.capture(hold.id).effective_at)
    assert is_recent(branch.reserve(asha, meena, 5).expires_at - 7 * DAY)
    brief = branch.reserve(ravi, meena, 7, expires_at=datetime.now(UTC) + 5 * SECOND)
    eventually(lambda: branch.entry(brief.id).status == "expired", 60)

    as_of = datetime.now(UTC)
    expected = {asha: 1020, ravi: 1050, meena: 1060, card: 840}
    assert {name: branch.posted(name, as_of=as_of) for name in expected} == expected
    assert [total.closing for total in branch.trial_balance(depth=1).totals] == [0]
    for known_at in (as_of, *(entry.created_at for entry in entries)):
        assert [total.closing for total in branch.trial_balance(known_at=known_at).totals] == [0]

    put_off = "SELECT FROM transfers WHERE greatest(due_at, hand_out_at) > now() + '1 day'"
    eventually(lambda: not new_database.query(put_off))
    assert is_recent(branch.sent(saver, 700).sent_at)
    branch.ends(today - DAY)
    with pytest.raises(errors.InvalidRequest, match="is not over"):
        branch.end_days(today + 2 * DAY)
    too_early = today + 2 * DAY  # A wrong clock may have asked for it, and been put right since.
    new_database.execute(f"INSERT INTO nights (id, created_by) VALUES ('{too_early}', 'bahi')")
    eventually(lambda: any(seal.number == 2 for seal in branch.seals("0")), 60)
    assert all(is_recent(seal.sealed_at) for seal in branch.seals())

    assert branch.metric("bahi_head_ahead_seconds", shard="0") > 39 * 86_400
    assert branch.clock().shards[0].head_ahead_until > entries[0].created_at
    assert warnings_of(server, new_database) == {"clock"}
    assert branch.end_of_day(too_early).history == []
    assert '"level":"error"' not in server.log
    new_database.audit()


@pytest.mark.own_shards
def test_a_reserve_is_freed_although_its_homes_head_only_creeps(serve, cluster):
    database = cluster.sibling(shards=2)
    books = Bookkeeper(serve(*database.flags).url)
    payer, payee = books.wallet(100, shard="0"), books.wallet(shard="1")
    database.execute_on_each_shard("""
        UPDATE head SET turn = turn + 1, created_at = now() + interval '40 days';
        REVOKE INSERT ON entries FROM bahi;
        REVOKE DELETE ON reserves FROM bahi
    """)
    with pytest.raises(errors.BahiError):  # It can neither be decided, nor give its reserve back.
        books.pay(payer, payee, 30)
    assert database.on_each_shard("SELECT FROM reserves")

    database.execute_on_each_shard(
        "GRANT INSERT ON entries TO bahi; GRANT DELETE ON reserves TO bahi"
    )
    eventually(lambda: not database.on_each_shard("SELECT FROM reserves"), 60)
    books.pay(payer, payee, 100)
    database.audit()


def test_after_a_long_stop_the_end_of_day_asks_before_it_catches_up(serve, new_database):
    today = datetime.now(MUMBAI).date()
    server = serve(*new_database.flags, *IN_MUMBAI)
    bank = example_bank(str(today - 5 * DAY)) | {"automatic": True}
    branch = Branch(server.url, new_database).open_bank(bank)

    eventually(lambda: branch.metric("bahi_end_of_day_waiting_days") >= 5)
    assert list(branch.ends_of_day()) == []
    branch.ends(today - 3 * DAY)
    eventually(lambda: today - DAY in [run.day for run in branch.ends_of_day()], 90)
    assert branch.metric("bahi_end_of_day_waiting_days") == 0
