"""Every message of a file ends as one entry or one dead letter."""

import json
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest

from bahi.cli.commands.ingest import sender as sending
from bahi.client.errors import (
    Forbidden,
    IdempotencyConflict,
    InsufficientFunds,
    InvalidRequest,
    OutcomeUnknown,
)
from bahi.client.events import Message
from tests.support.bookkeeper import Bookkeeper, at_once, unique
from tests.support.charts import event, example_chart, order
from tests.support.servers import ADMIN_KEY, BAHI, environment, eventually, reason, run_bahi


@pytest.fixture(scope="module", autouse=True)
def _chart(server):
    Bookkeeper(server.url).apply_chart(example_chart("marketplace", "wallet"))


@pytest.fixture
def settings(books):
    return {"BAHI_URL": books.url, "BAHI_API_KEY": ADMIN_KEY}


@pytest.fixture
def ingest(settings, tmp_path):
    def run(name, text, *flags):
        (tmp_path / name).write_text(text)
        return run_bahi("ingest", "file", tmp_path / name, *flags, **settings)

    return run


def lines(*events):
    return "".join(
        f"{event if isinstance(event, str) else json.dumps(event)}\n" for event in events
    )


def dead(books, sent):
    [unbooked] = books.ingest("a test", [Message("1", json.dumps(sent))]).unbooked
    return unbooked.dead_letter


def withdrawal(customer, amount=100):
    return event("wallet.withdrawn", {"customer": customer, "amount": amount})


def test_bad_lines_become_dead_letters_and_hold_up_no_other(books, ingest):
    seller, source = unique(), f"{unique()}.jsonl"
    good = [event("payment.captured", order(seller, 1000)) for _ in range(2)]
    bad = [
        '{"id": "cut sho',
        '{"id": "a\\u0000b", "type": "payment.captured"}\0',
        event("payment.lost", {}),
        event("payment.captured", order(seller, "NaN")),
        event("payment.captured", order(seller, 2000), id=good[0]["id"]),
        event("payment.captured", {"note": "x" * 70_000}),
        withdrawal(unique()),
    ]
    text = lines(good[0], *bad, "", good[1])

    for counts in ("2 booked, 0 booked before", "0 booked, 2 booked before"):
        done = ingest(source, text)
        assert (done.returncode, done.stdout) == (1, f"{counts}, 7 in the dead letters.\n")
    assert books.posted(f"seller_payable:{seller}") == 1800
    letters = list(books.dead_letters(source=source))
    assert [(letter.position, letter.code) for letter in letters] == [
        ("line 2", "invalid_request"),
        ("line 3", "invalid_request"),
        ("line 4", "unknown_template"),
        ("line 5", "invalid_request"),
        ("line 6", "idempotency_conflict"),
        ("line 7", "invalid_request"),
        ("line 8", "insufficient_funds"),
    ]
    assert [letter.text for letter in letters[:2]] == bad[:2]


def test_a_table_as_people_save_it_is_the_same_events_as_clean_json(books, ingest):
    seller, ids = unique(), [unique(), unique()]
    table = (
        "Orders of March\n\n"
        "ID;Effective At;Payment;Provider;Seller;Amount\n"
        f"{ids[0]};02/03/2026 10:15;pay_1;psp_a;{seller};1.249,50\n;;;;;\n"
        f"{ids[1]};13/03/2026;pay_1;psp_a;{seller};800\n"
    )
    assert ingest("orders.csv", table, "--type", "payment.captured").returncode == 0

    clean = lines(
        event("payment.captured", order(seller), id=ids[0], effective_at="2026-03-02T10:15:00Z"),
        event(
            "payment.captured",
            order(seller, 80_000),
            id=ids[1],
            effective_at="2026-03-13T00:00:00Z",
        ),
    )
    assert ingest("orders.jsonl", clean).stdout.startswith("0 booked, 2 booked before")
    assert books.posted(f"seller_payable:{seller}") == 112_455 + 72_000


def test_a_table_in_doubt_posts_nothing(books, settings, tmp_path):
    path, id = tmp_path / "top-ups.csv", unique()
    refusal = partial(reason, "ingest", "file", path, "--type", "wallet.topped_up", **settings)

    path.write_text(f"id,customer,amount,effective_at\n{id},a,5,\nb,b,5,01/02/2026\n")
    assert "row 3: effective_at '01/02/2026' can be read in more than one way" in refusal()
    path.write_text(f"id,customer,amuont\n{id},a,5\n")
    assert "no template takes the column amuont" in refusal()
    assert [event.id for event in books.missing_events([id])] == [id]


def test_a_formatted_number_opens_no_account_of_its_own(books, ingest):
    rows = [f"{unique()};{customer};5" for customer in ("4471", "4471.0", "4.471", "44.71")]
    done = ingest("a.csv", lines("id;customer;amount", *rows), "--type", "wallet.topped_up")
    assert done.stdout == "2 booked, 0 booked before, 2 in the dead letters.\n"
    assert "row 3: invalid_request: customer '4471.0' looks like a formatted number" in done.stderr
    assert (books.posted("wallet:4471"), books.posted("wallet:44.71")) == (500, 500)


def test_a_mended_file_settles_its_dead_letter(books, ingest):
    id, customer = unique(), unique()
    table = f"id,type,customer,amount\n{id},wallet.topped_up,{customer},"
    assert "row 2: invalid_request: amount '12.5O'" in ingest("a.csv", table + "12.5O").stderr
    [letter] = books.dead_letters(event_id=id)
    with pytest.raises(InvalidRequest):  # Its cells are no event, so no amount can be misread.
        books.redrive_dead_letter(letter.id, "try again")

    assert ingest("a.csv", table + "12.50").returncode == 0
    assert books.dead_letter(letter.id).entry_id == next(books.entries(idempotency_key=id)).id
    assert books.posted(f"wallet:{customer}") == 1250


def test_a_declined_event_stays_declined_until_an_operator_redrives_it_once(books):
    customer = unique()
    sent = withdrawal(customer)
    letter = dead(books, sent)
    with pytest.raises(InsufficientFunds):
        books.redrive_dead_letter(letter, "too early")
    assert books.dead_letter(letter).message.endswith("and needs 1.00 INR")
    books.deposit(f"wallet:{customer}", 1000)
    assert dead(books, sent) == letter
    with pytest.raises(Forbidden):
        books.acting_as("service").redrive_dead_letter(letter, "funded")

    at_once([partial(books.redrive_dead_letter, letter, "funded")] * 8)
    booked = books.dead_letter(letter)
    assert (booked.status, books.entry(booked.entry_id).redrives) == ("booked", sent["id"])
    assert books.ingest("a test", [Message("2", json.dumps(sent))]).repeated == 1
    assert books.posted(f"wallet:{customer}") == 900
    assert books.missing_events([sent["id"]]) == []


def test_money_that_really_left_is_redriven_with_force(books):
    customer = unique()
    letter = dead(books, withdrawal(customer))
    with pytest.raises(Forbidden):
        books.acting_as("operator").redrive_dead_letter(letter, "it was paid out", force=True)
    books.redrive_dead_letter(letter, "it was paid out", force=True)
    assert books.posted(f"wallet:{customer}") == -100


def test_a_letter_is_redriven_with_a_mended_event_or_dismissed(books):
    seller = unique()
    sent = event("payment.captured", order(seller, "1,000"))
    letter, mended = dead(books, sent), sent | {"data": order(seller, 1000)}
    with pytest.raises(InvalidRequest, match="keep the id"):
        books.redrive_dead_letter(letter, "a comma", event=mended | {"id": unique()})
    assert books.redrive_dead_letter(letter, "a comma", event=mended).status == "booked"

    reused = dead(books, sent | {"data": order(seller, 5)})
    with pytest.raises(IdempotencyConflict):
        books.redrive_dead_letter(reused, "try again")
    assert books.dismiss_dead_letter(reused, "the producer's bug").status == "dismissed"
    assert list(books.dead_letters(event_id=sent["id"])) == []
    assert books.posted(f"seller_payable:{seller}") == 900


def test_an_event_that_reused_a_declined_id_does_not_take_the_declined_ones_place(books):
    customer = unique()
    declined = withdrawal(customer, 100)
    other = withdrawal(customer, 7) | {"id": declined["id"]}
    first, second = dead(books, declined), dead(books, other)
    books.deposit(f"wallet:{customer}", 1000)

    with pytest.raises(IdempotencyConflict):
        books.redrive_dead_letter(second, "funded")
    books.redrive_dead_letter(first, "funded")
    books.redrive_dead_letter(second, "a new id", event=other | {"id": unique()})
    assert books.posted(f"wallet:{customer}") == 893


def test_a_reused_id_is_remembered_when_the_redrive_under_a_new_one_is_declined(books):
    customer = unique()
    first = event("wallet.topped_up", {"customer": customer, "amount": 50})
    books.book_events([first])
    renamed = withdrawal(customer, 100)
    letter = dead(books, renamed | {"id": first["id"]})
    with pytest.raises(InsufficientFunds):
        books.redrive_dead_letter(letter, "a new id", event=renamed)

    books.ingest("a test", [Message("1", json.dumps(first))])
    assert books.dead_letter(letter).status == "open"
    books.deposit(f"wallet:{customer}", 70)
    with pytest.raises(InvalidRequest, match=f"keep the id .{renamed['id']}"):
        books.redrive_dead_letter(letter, "funded", event=renamed | {"id": unique()})
    books.redrive_dead_letter(letter, "funded", event=renamed)
    assert books.posted(f"wallet:{customer}") == 20


def test_a_letter_with_no_id_is_booked_once_whatever_ids_operators_give_it(books):
    customer = unique()
    nameless = event("wallet.topped_up", {"customer": customer, "amount": 50})
    del nameless["id"]
    letter = dead(books, nameless)
    mended = [nameless | {"id": unique()} for _ in range(8)]
    at_once([partial(books.redrive_dead_letter, letter, "no id", event=line) for line in mended])
    assert books.posted(f"wallet:{customer}") == 50
    assert books.dead_letter(letter).new_id in [line["id"] for line in mended]


def test_long_messages_that_start_alike_have_a_letter_each(books, ingest):
    texts = [json.dumps({"data": {"note": "x" * 70_000}, "id": unique()}) for _ in range(2)]
    source = f"{unique()}.jsonl"
    for _ in range(2):
        ingest(source, lines(*texts))
        books.ingest(source, [Message("sent whole", text) for text in texts])

    letters = list(books.dead_letters(source=source))
    assert [letter.position for letter in letters] == [
        "line 1",
        "line 2",
        "sent whole",
        "sent whole",
    ]
    assert letters[-1].text == texts[1][:65_536]


def test_a_row_whose_fault_takes_long_to_tell_holds_up_no_other(books, ingest):
    customer, key = unique(), f'""{"k" * 2000}""'
    table = lines(
        "id,customer,amount,metadata",
        f'{unique()},{customer},5,"{{{key}: 1, {key}: 2}}"',
        f"{unique()},{customer},7,",
    )
    done = ingest("a.csv", table, "--type", "wallet.topped_up")
    assert done.stdout == "1 booked, 0 booked before, 1 in the dead letters.\n"
    assert books.posted(f"wallet:{customer}") == 700


def test_a_batch_that_outlasts_the_workers_patience_is_sent_in_parts(books, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=lambda _: None)
    monkeypatch.setattr(sending, "time", clock)

    def a_second_for_each(source, messages, **options):
        assert clock.now < 1000, "it makes no headway"
        clock.now += min(len(messages), 90)
        if len(messages) > 90:
            raise OutcomeUnknown("timed out")
        return books.ingest(source, messages, **options)

    seller = unique()
    orders = [event("payment.captured", order(seller, 1000)) for _ in range(100)]
    sender = sending.Sender(SimpleNamespace(ingest=a_second_for_each), "a test", sending.FULL_SPEED)
    sender.send([Message("1", json.dumps(order)) for order in orders])
    assert (sender.booked, sender.repeated) == (100, 0)
    assert books.posted(f"seller_payable:{seller}") == 100 * 900


def test_a_limited_key_sees_only_its_own_letters(books):
    checkout = books.acting_as("service", templates=["payment.captured"])
    dead(books, withdrawal(unique()))
    own = dead(checkout, withdrawal(unique()))
    assert [(letter.id, letter.code) for letter in checkout.dead_letters()] == [(own, "forbidden")]
    with pytest.raises(Forbidden):
        dead(books.acting_as("reader"), withdrawal(unique()))


def test_a_limited_key_settles_only_its_own_letters(books):
    checkout = books.acting_as("service", templates=["payment.captured"])
    malformed = withdrawal(unique(), "ten")
    letter = dead(books, malformed)
    sent = event("payment.captured", order("a"), id=malformed["id"])
    assert checkout.ingest("a test", [Message("1", json.dumps(sent))]).booked == 1
    assert books.dead_letter(letter).status == "open"


def test_an_empty_file_is_neither_a_chart_nor_a_list_of_ids(settings, tmp_path):
    path = tmp_path / "export.txt"
    path.write_text("\n")
    assert "is empty" in reason("apply", path, **settings)
    assert "has no ids" in reason("ingest", "missing", path, **settings)


def test_a_producers_events_that_have_no_entry_are_named(books, settings, tmp_path):
    booked, declined, lost = event("payment.captured", order("a")), withdrawal(unique()), unique()
    books.book_events([booked])
    letter, unfit = dead(books, declined), ["x" * 256, "a\0b"]
    (tmp_path / "sent.txt").write_text(lines(booked["id"], declined["id"], "", lost, *unfit))

    done = run_bahi("ingest", "missing", tmp_path / "sent.txt", "--json", **settings)
    assert done.returncode == 1
    assert json.loads(done.stdout) == [
        {"id": declined["id"], "code": "insufficient_funds", "dead_letter": letter},
        {"id": lost, "code": None, "dead_letter": None},
        *({"id": id, "code": "invalid_request", "dead_letter": None} for id in unfit),
    ]


def test_a_worker_that_is_killed_in_a_file_loses_and_doubles_nothing(books, settings, tmp_path):
    seller, path = unique(), tmp_path / "orders.jsonl"
    path.write_text(lines(*(event("payment.captured", order(seller, 1000)) for _ in range(2000))))
    payable = books.open_account(f"seller_payable:{seller}").name

    command = [*BAHI, "ingest", "file", path]
    with subprocess.Popen([*command, "--rate", "40"], env=environment(**settings)) as worker:
        eventually(lambda: books.posted(payable))
        worker.kill()
    assert books.posted(payable) < 2000 * 900

    subprocess.run(command, env=environment(**settings), check=True)
    assert books.posted(payable) == 2000 * 900


def test_ids_that_a_spreadsheet_has_rounded_into_one_are_not_booked(books, ingest):
    customer = unique()
    row = f"9,87654E+11;wallet.topped_up;{customer};5,00\n"
    done = ingest("rounded.csv", "id;type;customer;amount\n" + row * 2)
    assert done.stdout.startswith("0 booked, 0 booked before")
    assert "was rounded by a spreadsheet" in done.stderr


def test_an_unreadable_line_does_not_stop_the_check_of_the_others(books, settings, tmp_path):
    (tmp_path / "sent.jsonl").write_text(lines('{"id": "cut', {"id": "never sent"}))
    done = run_bahi("ingest", "missing", tmp_path / "sent.jsonl", **settings)
    assert "never sent" in done.stdout
    assert "Not checked: row 1" in done.stderr


def test_one_event_is_sent_in_the_form_that_a_file_has(books):
    sent = event("payment.captured", order("a"))
    assert books.http.post("/v1/events", json=sent).json()["idempotency_key"] == sent["id"]
    assert books.send("/v1/events", sent, key="another").status_code == 400
