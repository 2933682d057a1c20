"""A template's mistake is mended on the history that it made."""

import json
from functools import partial

import pytest

from bahi.client.errors import Forbidden, InvalidRequest
from bahi.client.events import Message
from tests.support.bookkeeper import at_once, legs
from tests.support.charts import event, example_chart, moved, order, template_in, with_commission
from tests.support.servers import ADMIN_KEY, run_bahi

pytestmark = pytest.mark.long

MARCH = {"start": "2026-03-01", "end": "2026-03-31"}
MEND = {"reason": "the commission is 6%"}


def at(share, version):
    return with_commission(example_chart("marketplace"), share, version)


@pytest.fixture
def books(new_books):
    new_books.apply_chart(at("10%", 1))
    return new_books


def capture(books, seller, day="2026-03-02"):
    return books.book_event("payment.captured", order(seller), effective_at=f"{day}T10:00:00Z")


def replay(books, **options):
    [page] = books.replay("payment.captured", **MARCH, **options)
    return page


@pytest.mark.one_shard
def test_ten_thousand_orders_are_mended_with_one_command(books):
    for _ in range(2):
        orders = [order(n % 100) for n in range(5000)]
        books.book_events([event("payment.captured", order) for order in orders])
    books.apply_chart(at("6%", 2))

    def mend():
        command = ["templates", "replay", "payment.captured", "--from", "2026-01-01", "--json"]
        server = {"BAHI_URL": books.url, "BAHI_API_KEY": ADMIN_KEY}
        return json.loads(run_bahi(*command, "--post", "--reason", "6%", **server).stdout)

    done = mend()
    assert (done["events"], done["corrections"], len(done["differences"])) == (10_000, 10_000, 101)
    assert books.posted("commission_revenue") == 10_000 * 7_497
    assert books.posted("seller_payable:7") == 100 * 117_453
    assert mend()["corrections"] == 0


def test_a_version_is_tried_before_it_is_applied_and_then_corrects_only_its_period(books):
    original, _ = capture(books, "a"), capture(books, "a", "2026-04-01")
    trial = replay(books, chart=at("6%", 2))
    assert trial.differences == legs({"seller_payable:a": -4_998, "commission_revenue": 4_998})
    assert list(books.entries(linked_to=original.id)) == []
    with pytest.raises(InvalidRequest, match="apply the chart"):
        replay(books, chart=at("6%", 2), post=MEND)
    with pytest.raises(Forbidden):
        replay(books.acting_as("service"))

    books.apply_chart(at("6%", 2))
    pages = at_once([partial(replay, books, post=MEND)] * 8)
    assert [page.skipped for page in pages] == [[]] * 8
    [correction] = books.entries(linked_to=original.id)
    assert (correction.corrects, correction.reason) == (original.id, MEND["reason"])
    assert (correction.template.version, correction.template.parameters) == (2, order("a"))
    assert books.posted("seller_payable:a", as_of="2026-03-31") == 112_455
    assert books.posted("seller_payable:a") == 117_453 + 112_455

    books.apply_chart(at("8%", 3))
    replay(books, post=MEND | {"back_date": True})
    _, second = books.entries(linked_to=original.id)
    assert moved(second) == {"seller_payable:a": 2_499, "commission_revenue": -2_499}
    assert second.effective_at == original.effective_at


def test_what_only_a_person_can_judge_is_named_and_left(books):
    undone, refunded, adjusted, frozen = (capture(books, seller) for seller in "abcd")
    books.reverse(undone.id, "a test order")
    books.refund(refunded.id, amount=1000)
    books.pay(
        "commission_revenue", "seller_payable:c", 100, corrects=adjusted.id, reason="goodwill"
    )
    books.change_account("seller_payable:d", status="frozen")
    books.apply_chart(at("6%", 2))

    done = replay(books, post=MEND)
    why = {skip.entry_id: skip.detail for skip in done.skipped}
    assert (done.events, done.corrections, done.differences, len(why)) == (4, 0, [], 3)
    assert "has refunds" in why[refunded.id]
    assert "adjusted by hand" in why[adjusted.id]
    assert "is frozen" in why[frozen.id]

    books.change_account("seller_payable:d", status="open")
    assert [replay(books, post=MEND).corrections for _ in range(2)] == [1, 0]
    assert books.posted("seller_payable:d") == 117_453


def test_a_new_parameter_takes_its_default_and_a_new_account_opens(books):
    capture(books, "a")
    chart = at("10%", 2)
    chart["accounts"].append({"name": "levy", "type": "liability", "currency": "INR"})
    captured = template_in(chart, "payment.captured")
    captured["parameters"]["levy"] = "share"
    captured["postings"].append({"credit": "levy", "amount": "{amount}", "share": "{levy}"})
    assert "needs the parameter levy" in replay(books, chart=chart).skipped[0].detail

    captured["defaults"] = {"levy": "1%"}
    books.apply_chart(chart)
    replay(books, post=MEND)
    assert (books.posted("levy"), books.posted("seller_payable:a")) == (1_250, 111_205)


def test_a_reversal_that_was_itself_reversed_leaves_its_entry_standing(books):
    corrected, restored = capture(books, "a"), capture(books, "b")
    books.reverse(books.reverse(restored.id, "a test order").id, "it was real")
    books.apply_chart(at("6%", 2))
    assert [skip.entry_id for skip in replay(books, post=MEND).skipped] == [restored.id]

    [correction] = books.entries(linked_to=corrected.id)
    undoing = books.reverse(correction.id, "too soon")
    assert replay(books).corrections == 1
    books.reverse(undoing.id, "it was right")
    assert replay(books, post=MEND).corrections == 0
    assert books.posted("seller_payable:a") == 117_453


def test_what_was_done_by_hand_to_a_correction_counts_too(books):
    original = capture(books, "a")
    books.apply_chart(at("6%", 2))
    replay(books, post=MEND)
    [correction] = books.entries(linked_to=original.id)
    books.pay("seller_payable:a", "commission_revenue", 2_499, corrects=correction.id, reason="8%")

    books.apply_chart(at("8%", 3))
    assert replay(books, post=MEND).corrections == 0
    books.apply_chart(at("7%", 4))
    [skipped] = replay(books, post=MEND).skipped
    assert "adjusted by hand" in skipped.detail
    assert books.posted("commission_revenue") == 9_996


def test_under_four_eyes_a_rejected_correction_makes_way_for_the_next(books):
    capture(books, "a")
    colleague = books.acting_as("admin")
    books.set_policy(["entries"])
    books.apply_chart(at("6%", 2))
    [first] = replay(books, post=MEND).proposals
    books.apply_chart(at("8%", 3))
    assert "waits for approval" in replay(books, post=MEND).skipped[0].detail

    colleague.reject(first, "it is 8%")
    [second] = replay(books, post=MEND).proposals
    assert replay(books, post=MEND).proposals == [second]
    colleague.approve(second, colleague.proposal(second).hash)
    assert replay(books, post=MEND).proposals == []
    assert books.posted("commission_revenue") == 9_996
    with pytest.raises(Forbidden, match="a service's key"):
        books.ingest("a file", [Message("1", "{}")])
