"""What the ledger would not take can be mended without leaving the browser."""

import json

import pytest

from tests.support.bookkeeper import unique
from tests.support.charts import event, example_chart, order

pytestmark = pytest.mark.long


def uploaded(books, console, content, **answers):
    files = {"file": ("statement.csv", content)}
    path = console.open("/console/reconciliation").submit("upload", files, **answers).path
    books.wait_for_file(path.rpartition("/")[2])
    return console.open(path)


@pytest.mark.parametrize(
    ("content", "advice", "answer"),
    [
        (
            b"date,amount\n01/02/2026,5.00\n",
            "set “Dates” to day-first for 2026-02-01, or “Dates” to month-first",
            {"dates": "day-first"},
        ),
        (
            b"when,amount\n2026-02-01,5.00\n",
            "set “Columns” to NAME=HEADING",
            {"columns": "date=when"},
        ),
        (
            b"date,amount,reference\n2026-02-01,5.00,caf\xe9\n",
            "with “Encoding” set to cp1252",
            {"encoding": "cp1252"},
        ),
    ],
)
def test_a_doubtful_file_names_the_field_that_settles_it(books, console, content, advice, answer):
    source = unique("bank")
    books.send("/v1/recon-sources", {"name": source, "kind": "bank", "account": books.bank})

    refused = uploaded(books, console, content, source=source)
    assert advice in refused.alert
    assert "--" not in refused.alert
    [line] = uploaded(books, console, content, source=source, **answer).rows("Lines")
    assert line.startswith("1 Feb 2026")


def test_an_operator_matches_one_line_by_hand_and_dismisses_another(books, console):
    source, till = unique("till"), books.open("till", "asset")
    day = books.pay(till, books.wallet(), 7000, reference="slip_2").effective_at.date()
    books.set_source(source, "bank", till, match_on_amount=False)
    content = f"date,amount,reference\n{day},70.00,no slip\n{day},0.01,test\n"
    uploaded(books, console, content.encode(), source=source)
    books.reconcile()
    cases = {case.reference: f"/console/cases/{case.id}" for case in books.cases(source=source)}
    pair = [item.id for item in books.recon_items(source=source) if item.amount == 7000]

    form = {"item": pair, "reason": "The teller left the slip out"}
    by_hand = console.open(cases["no slip"]).follow("match them by hand")
    assert by_hand.submit("match", **form).alert == "The items are matched."
    dismissed = console.open(cases["test"]).submit("dismiss", reason_code="test", reason="A trial")
    assert "Nothing was booked." in dismissed.alert
    books.reconcile()
    assert list(books.cases(source=source)) == []


def test_a_dead_letter_of_a_closed_day_is_booked_on_the_first_open_one(new_books, visitor_as):
    books, console = new_books, visitor_as(new_books)
    books.apply_chart(example_chart("marketplace"))
    books.send("/v1/periods/close", {"through": "2021-12-31"})
    late = event("payment.captured", order("7"), effective_at="2021-12-30T10:00:00Z")
    messages = [{"position": "1", "text": json.dumps(late)}]
    books.send("/v1/events/ingest", {"source": "orders", "messages": messages})

    refused = console.open("/console/dead-letters/dl_1").submit("redrive", reason="late")
    assert "closed through 2021-12-31" in refused.alert
    assert refused.submit("redrive", if_closed="defer").alert == "It is posted."
    assert books.posted("seller_payable:7", as_of="2022-01-01") == 112_455
