"""A closed period takes no entry, by any route."""

from datetime import UTC, date, datetime
from functools import partial

import pytest

from bahi.client.errors import Forbidden, InvalidRequest, PeriodClosed
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, unique
from tests.support.charts import example_chart, order
from tests.support.servers import Server

MARCH, APRIL = "2026-03-31T23:59:59.999999+05:30", "2026-04-01T00:00:00+05:30"


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = (*database.flags, "--timezone", "Asia/Kolkata")
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        Bookkeeper(running.url).apply_chart(example_chart("marketplace"))
        yield running


@pytest.fixture(autouse=True)
def _open_again(books):
    yield
    books.reopen_period("2026-01-01", "the test is over")


def test_a_closed_period_refuses_every_kind_of_entry(books):
    wallet = books.wallet()
    paid = books.deposit(wallet, 1000, effective_at=MARCH)
    hold = books.reserve(wallet, books.bank, 10)
    assert books.close_period("2026-03-31").closed_through == date(2026, 3, 31)

    attempts = [
        lambda: books.deposit(wallet, 1, effective_at=MARCH),
        lambda: books.deposit(wallet, 1, effective_at=MARCH, force=True),
        lambda: books.deposit(wallet, 1, effective_at=MARCH, corrects=paid.id, reason="late"),
        lambda: books.reserve(wallet, books.bank, 1, effective_at=MARCH),
        lambda: books.capture(hold.id, effective_at=MARCH),
        lambda: books.refund(paid.id, amount=1, effective_at=MARCH),
        lambda: books.reverse(paid.id, "a mistake", effective_at=MARCH),
        lambda: books.book_event("payment.captured", order("a"), effective_at=MARCH),
        lambda: books.post_batch(
            [{"postings": transfer(wallet, books.bank, 1), "effective_at": MARCH}]
        )[0],
    ]
    assert codes(at_once(attempts)) == ["period_closed"] * 9

    books.refund(paid.id, amount=100, effective_at=APRIL)
    assert (books.posted(wallet, as_of="2026-03-31"), books.posted(wallet)) == (1000, 900)


def test_a_refusal_outlasts_the_reopening_and_an_earlier_answer_the_close(books):
    wallet, posted, refused = books.wallet(), unique(), unique()
    pay = partial(books.deposit, wallet, 10, effective_at=MARCH)
    first = pay(idempotency_key=posted)
    books.close_period("2026-03-31")
    assert pay(idempotency_key=posted) == first
    with pytest.raises(PeriodClosed, match="closed through 2026-03-31"):
        pay(idempotency_key=refused)

    assert books.reopen_period("2026-03-15", "a late file").closed_through == date(2026, 3, 14)
    with pytest.raises(PeriodClosed):
        pay(idempotency_key=refused)
    books.redrive(refused, "March is open again")
    assert books.posted(wallet) == 20


def test_a_closing_period_admits_only_operators_adjustments(books):
    wallet, bank, service = books.wallet(), books.bank, books.acting_as("service")
    books.begin_closing("2026-03-31")

    with pytest.raises(PeriodClosed, match="closing through 2026-03-31"):
        service.pay(bank, wallet, 10, effective_at=MARCH, reason="late")
    with pytest.raises(PeriodClosed):
        books.deposit(wallet, 10, effective_at=MARCH)
    books.deposit(wallet, 10, effective_at=MARCH, reason="accrual")
    assert books.posted(wallet, as_of="2026-03-31") == 10


def test_a_late_event_can_be_booked_on_the_first_open_day(books):
    books.close_period("2026-03-31")
    book = partial(books.book_event, "payment.captured", order("a"), if_closed="defer")

    late = book(effective_at="2026-03-02T10:00:00Z")
    assert late.effective_at == datetime.fromisoformat(APRIL)
    assert late.template.deferred_from == datetime(2026, 3, 2, 10, tzinfo=UTC)
    timely = book(effective_at="2026-04-02T10:00:00Z")
    assert (timely.effective_at.day, timely.template.deferred_from) == (2, None)


def test_a_balance_that_is_read_once_the_close_has_answered_never_changes(books):
    payers, payee = [books.wallet(100) for _ in range(50)], books.wallet()

    def close():
        books.close_period("2026-03-31")
        return books.posted(payee, as_of="2026-03-31")

    racing = [partial(books.pay, payer, payee, 1, effective_at=MARCH) for payer in payers]
    outcomes = at_once([*racing[:25], close, *racing[25:]])
    at_close = outcomes.pop(25)
    assert set(codes(outcomes)) <= {"ok", "period_closed"}
    assert at_close == codes(outcomes).count("ok") == books.posted(payee)


def test_only_an_operator_closes_and_only_the_past(books):
    with pytest.raises(InvalidRequest, match="only a past day"):
        books.close_period("2999-01-01")
    for caller in (books.acting_as("service"), books.acting_as("operator", prefixes=["a"])):
        with pytest.raises(Forbidden):
            caller.close_period("2026-03-31")
