"""Stripe's documented rules, against a loopback server that answers as each test tells it to."""

import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx
import msgspec
import pytest

from bahi.client import errors
from bahi.client.payments import ProviderAccounts
from bahi.features.payments.providers import stripe_objects
from tests.features.payments.shop import Shop
from tests.support.bookkeeper import unique
from tests.support.servers import Server, eventually, reason

pytestmark = [pytest.mark.one_shard, pytest.mark.long]

API_KEY, SECRET = "sk_test_of_this_file", "whsec_of_this_file"


def listed(*objects, has_more=False):
    return 200, {"object": "list", "data": objects, "has_more": has_more}


def intent(status, **more):
    return 200, {"id": "pi_1", "object": "payment_intent", "status": status, **more}


def error(status, type="api_error", **headers):
    return status, {"error": {"type": type, "message": f"about the key {API_KEY}"}}, headers


class Scripted(BaseHTTPRequestHandler):
    """It answers from a list for the path's last word, and repeats the last. None hangs up.

    The word for Stripe's list of `things` is "list things", and its query counts as its body.
    """

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path, _, query = self.path.partition("?")
        word = path.rpartition("/")[2]
        if query:
            word, body = f"list {word}", dict(parse_qsl(query))
        self.server.calls.append((word, self.headers["idempotency-key"], body))
        answers = self.server.answers.get(word, [listed()])
        if answer := answers.pop(0) if len(answers) > 1 else answers[0]:
            status, document, headers = (*answer, {})[:3]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def listener():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as listener:
        listener.calls, listener.answers = [], {}
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield listener
        listener.shutdown()


def access_to(listener):
    return {
        "BAHI_PROVIDER_STRIPE_URL": f"http://127.0.0.1:{listener.server_port}",
        "BAHI_PROVIDER_STRIPE_KEY": API_KEY,
        "BAHI_PROVIDER_STRIPE_WEBHOOK_SECRET": SECRET,
    }


@pytest.fixture(scope="module")
def server(database, listener, tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("server"), *database.flags, **access_to(listener)
    ) as running:
        yield running


@pytest.fixture
def shop(books, database, server, listener):
    listener.calls, listener.answers = [], {"capture": [intent("succeeded")]}
    with Shop(books.url, database) as shop:
        names = [shop.open(name, shared=True) for name in ("receivable", "fees", "suspense")]
        shop.set_provider("stripe", "stripe", {"INR": ProviderAccounts(*names)})
        shop.hears_the_provider()
        listener.calls.clear()
        yield shop
        shop.comes_to_rest()
        histories = [shop.payment(payment.id) for payment in shop.payments()]
    assert API_KEY not in server.log + repr(histories)


def sent(listener, word="payment_intents"):
    return [(key, body) for called, key, body in listener.calls if called == word]


def asked(listener):
    """What was called, but for the reading of events, which has a schedule of its own."""
    return [word for word, *_ in listener.calls if word != "list events"]


def webhook(shop, concerning, secret=SECRET, age=0, id=None):
    body = json.dumps({"id": id or unique("evt"), "data": {"object": concerning}})
    at = int(time.time()) - age
    signature = hmac.new(secret.encode(), f"{at}.{body}".encode(), hashlib.sha256).hexdigest()
    headers = {"Stripe-Signature": f"t={at},v1={signature}"}
    url = f"{shop.url}/v1/providers/stripe/webhook"
    return httpx.post(url, content=body, headers=headers).status_code


def test_after_any_doubtful_answer_the_same_key_and_parameters_go_again(shop, seller, listener):
    doubtful = [None, error(409), error(429), error(401, "invalid_request_error"), error(503)]
    doubtful.append(error(400, "invalid_request_error", stripe_should_retry="true"))
    listener.answers["payment_intents"] = [*doubtful, intent("requires_capture")]
    payment = shop.sell(seller)
    assert (payment.state, shop.posted(seller)) == ("unknown", 0)

    shop.becomes(payment, "captured")
    [(key, body)] = set(sent(listener))
    assert (len(sent(listener)), key) == (7, f"{payment.id}:authorize")
    assert f"metadata[bahi_payment_id]={payment.id}" in body.decode()


def test_a_500_is_never_a_failure_and_its_payment_is_found_by_date(shop, seller, listener):
    listener.answers |= {
        "payment_intents": [error(500, stripe_should_retry="false")],
        "pi_1": [intent("requires_capture")],
    }
    payment = shop.sell(seller)
    ours = intent("requires_capture", metadata={"bahi_payment_id": payment.id})[1]
    strangers = listed(intent("succeeded", id="pi_0")[1], has_more=True)
    listener.answers["list payment_intents"] = [strangers, listed(ours)]
    shop.becomes(payment, "captured")

    assert asked(listener)[-4:] == [*["list payment_intents"] * 2, "pi_1", "capture"]
    _, query = sent(listener, "list payment_intents")[-1]
    assert query["starting_after"] == "pi_0"
    assert int(query["created[gte]"]) < payment.created_at.timestamp() < int(query["created[lte]"])


def test_each_try_lists_a_few_pages_and_only_a_rare_one_lists_the_day(shop, seller, listener):
    def hours_listed():
        queries = [query for _, query in sent(listener, "list payment_intents")]
        return [(int(q["created[lte]"]) - int(q["created[gte]"])) // 3600 for q in queries]

    stranger = intent("succeeded", id="pi_0")[1]
    listener.answers |= {
        "payment_intents": [error(500, stripe_should_retry="false")],
        "list payment_intents": [listed(stranger, has_more=True)],  # It has no end.
        "pi_1": [intent("requires_capture")],
    }
    payment = shop.sell(seller)
    assert (payment.state, set(hours_listed())) == ("unknown", {0})

    def has_listed_the_day():
        sql = "UPDATE payments SET tries = 15, due_at = now() WHERE id = $1"
        shop.database.query(sql, payment.id)
        return 23 in hours_listed()

    listener.answers["list payment_intents"] = [listed(stranger)]
    eventually(has_listed_the_day)
    webhook(shop, intent("requires_capture", metadata={"bahi_payment_id": payment.id})[1])
    shop.becomes(payment, "captured")


def test_a_decline_and_a_bad_request_keep_what_stripe_said(shop, seller, listener, bahi):
    broke = {"type": "card_error", "code": "card_declined", "decline_code": "insufficient_funds"}
    listener.answers |= {
        "payment_intents": [
            (402, {"error": broke | {"message": "Your card has insufficient funds."}}),
            error(400, "invalid_request_error"),
            intent("requires_capture"),
        ],
        "refunds": [(400, {"error": {"type": "invalid_request_error", "message": "Too late."}})],
    }
    failed = [shop.sell(seller), shop.sell(seller), shop.refund_payment(shop.sell(seller).id)]
    assert [(each.failure, each.decline_code, each.failure_message) for each in failed] == [
        ("card_declined", "insufficient_funds", "Your card has insufficient funds."),
        ("invalid_request", None, "about the key [API key]"),
        ("invalid_request", None, "Too late."),
    ]
    shown = bahi("payments", "show", failed[0].id)
    assert "card_declined (insufficient_funds)" in shown
    assert "Your card has insufficient funds." in shown


def test_a_capture_that_is_replayed_as_processing_is_looked_up(shop, seller, listener):
    listener.answers |= {
        "payment_intents": [intent("requires_capture")],
        "capture": [intent("processing")],
        "pi_1": [intent("processing"), intent("succeeded")],
    }
    shop.becomes(shop.sell(seller), "captured")
    assert (shop.posted(seller), len(set(sent(listener, "capture")))) == (9000, 1)


def test_once_its_key_may_be_forgotten_a_payment_is_only_looked_for(shop, seller, listener):
    listener.answers["payment_intents"] = [error(500, stripe_should_retry="false")]
    payment = shop.sell(seller)
    older = "UPDATE payments SET created_at = now() - interval '1 day' WHERE id = $1"
    shop.database.query(older, payment.id)
    eventually(lambda: "only looked for" in shop.payment(payment.id).history[-1].note)
    listener.calls.clear()
    eventually(lambda: sent(listener, "list payment_intents"))

    listener.answers["pi_1"] = [intent("requires_capture")]
    assert webhook(shop, intent("canceled", metadata={"bahi_payment_id": payment.id})[1]) == 200
    shop.becomes(payment, "captured")
    assert sent(listener) == []


def test_an_operator_s_manual_decision_waits_for_a_second_and_yields_to_the_provider(
    shop, seller, listener
):
    listener.answers |= {
        "payment_intents": [intent("requires_capture")],
        "capture": [error(500, stripe_should_retry="false")],
        "pi_1": [intent("requires_capture")],
    }
    payment, colleague = shop.sell(seller), shop.acting_as("admin")

    def approved(ask):
        with pytest.raises(errors.AwaitingApproval) as waiting:
            ask()
        proposal = shop.proposal(waiting.value.proposal_id)
        colleague.approve(proposal.id, proposal.hash)

    shop.payment_gets_stuck(payment)
    shop.set_policy(["entries", "rulings"])
    with pytest.raises(errors.Forbidden, match="alone"):
        shop.sell(seller)
    with pytest.raises(errors.AwaitingApproval) as overtaken:
        shop.settle_payment(payment.id, moved=True, reason="it must have gone through")
    approved(lambda: shop.settle_payment(payment.id, moved=False, reason="not in the dashboard"))
    assert shop.becomes(payment, "failed").failure == "settled_by_an_operator"
    late = shop.proposal(overtaken.value.proposal_id)
    assert colleague.approve(late.id, late.hash).status == "declined"
    approved(lambda: shop.set_policy([]))

    listener.answers["cancel"] = [intent("canceled")]
    webhook(shop, intent("requires_capture", metadata={"bahi_payment_id": payment.id})[1])
    shop.comes_to_rest()
    assert (len(sent(listener, "cancel")), shop.payment(payment.id).state) == (1, "failed")

    listener.answers["pi_1"] = [intent("succeeded", amount_received=10_000)]
    webhook(shop, intent("succeeded", metadata={"bahi_payment_id": payment.id})[1])
    shop.becomes(payment, "captured")
    assert shop.posted(seller) == 9000


def test_only_a_fresh_signature_is_taken_and_one_event_counts_once(shop, listener):
    listener.answers["re_1"] = [(200, {"id": "re_1", "status": "succeeded", "amount": 5})]
    refund = {"id": "re_1", "object": "refund"}
    assert [webhook(shop, refund, secret="another"), webhook(shop, refund, age=400)] == [400, 400]
    url, garbled = f"{shop.url}/v1/providers/stripe/webhook", {"Stripe-Signature": b"t=1,v1=\xe9"}
    assert httpx.post(url, content=b"\xff").status_code == 400
    assert httpx.post(url, content=b"{}", headers=garbled).status_code == 400
    assert webhook(shop, {"id": "re_\0", "object": "refund"}) == 400
    assert [webhook(shop, refund, id="evt_1") for _ in range(3)] == [200] * 3
    assert webhook(shop, {"id": "cus_1", "object": "customer"}) == 200
    shop.comes_to_rest()
    assert asked(listener) == ["re_1"]


def test_a_cancellation_that_stripe_shows_as_a_refund_books_nothing(shop, seller, listener):
    refund = {"id": "re_2", "object": "refund", "status": "succeeded", "amount": 10_000}
    listener.answers |= {
        "payment_intents": [intent("requires_capture", id="pi_2")],
        "cancel": [intent("canceled", id="pi_2")],
        "pi_2": [intent("canceled", id="pi_2")],
        "re_2": [(200, refund | {"payment_intent": "pi_2"})],
    }
    payment = shop.cancel_payment(shop.sell(seller, capture="manual").id)
    webhook(shop, refund)
    shop.comes_to_rest()
    assert (shop.payment(payment.id).refunds, shop.posted(seller)) == ([], 0)


def test_a_dispute_brings_to_light_a_payment_whose_id_there_was_unknown(shop, seller, listener):
    listener.answers["payment_intents"] = [error(500, stripe_should_retry="false")]
    payment = shop.sell(seller)
    taken = intent("succeeded", id="pi_3", metadata={"bahi_payment_id": payment.id})
    dispute = {"id": "du_3", "object": "dispute", "status": "lost", "reason": "fraudulent"}
    dispute |= {"amount": 10_000, "currency": "inr", "payment_intent": "pi_3"}
    dispute["balance_transactions"] = [{"id": "txn_3", "amount": -10_000, "currency": "inr"}]
    listener.answers |= {"pi_3": [taken], "du_3": [(200, dispute)]}
    webhook(shop, dispute)
    shop.comes_to_rest()
    assert shop.posted(seller) == -1000
    told = [event.type for event in shop.events(prefix=seller, types=["dispute.*"])]
    assert told == ["dispute.opened", "dispute.lost"]


def test_a_refund_made_there_brings_to_light_a_capture_that_was_not_told(shop, seller, listener):
    refund = {"id": "re_6", "object": "refund", "status": "succeeded", "amount": 2000}
    listener.answers |= {
        "payment_intents": [intent("requires_capture", id="pi_6")],
        "pi_6": [intent("succeeded", id="pi_6")],
        "re_6": [(200, refund | {"payment_intent": "pi_6"})],
    }
    payment = shop.sell(seller, capture="manual")
    webhook(shop, refund)
    shop.comes_to_rest()
    assert (shop.payment(payment.id).state, shop.posted(seller)) == ("captured", 7200)


def test_a_refund_made_there_that_fails_while_it_is_read_books_nothing(shop, seller, listener):
    refund = {"id": "re_4", "object": "refund", "amount": 500, "payment_intent": "pi_4"}
    listener.answers |= {
        "payment_intents": [intent("requires_capture", id="pi_4")],
        "capture": [intent("succeeded", id="pi_4")],
        "re_4": [(200, refund | {"status": status}) for status in ("succeeded", "failed")],
    }
    shop.sell(seller)
    webhook(shop, refund)
    shop.comes_to_rest()
    assert shop.posted(seller) == 9000


def test_a_refund_that_left_and_came_back_unseen_is_booked_both_ways(shop, seller, listener):
    back = {"object": "refund", "status": "failed", "failure_balance_transaction": "txn_7"}
    back |= {"payment_intent": "pi_7"}
    theirs = back | {"id": "re_8", "amount": 500}
    listener.answers |= {
        "payment_intents": [intent("requires_capture", id="pi_7")],
        "capture": [intent("succeeded", id="pi_7")],
        "refunds": [(200, back | {"id": "re_7", "amount": 2000})],
        "re_8": [(200, theirs)],
    }
    payment = shop.sell(seller, fee=0)
    shop.refund_becomes(shop.refund_payment(payment.id, 2000), "failed")
    for _ in range(2):
        webhook(shop, theirs)
        shop.comes_to_rest()

    assert [line.amount for line in shop.statement(seller).lines] == [
        -10_000,
        2000,
        -2000,
        500,
        -500,
    ]
    told = [event.type for event in shop.events(prefix=seller, types=["refund.*"])]
    assert told == ["refund.failed"] * 2


def test_a_webhook_of_what_the_provider_does_not_have_is_given_up_after_a_day(shop, listener):
    listener.answers["re_5"] = [(404, {"error": {"code": "resource_missing"}})]
    webhook(shop, {"id": "re_5", "object": "refund"})
    eventually(lambda: len(sent(listener, "re_5")) > 1)
    shop.database.query("UPDATE provider_messages SET received_at = now() - interval '1 day'")
    eventually(lambda: not shop.database.query("SELECT FROM provider_messages WHERE tries > 0"), 20)


def test_a_500_that_is_only_replayed_does_not_keep_the_circuit_open(shop, seller, listener):
    down = [error(500, stripe_should_retry="false")]
    listener.answers |= dict.fromkeys(
        ["payment_intents", "list payment_intents", "list events"], down
    )
    payments = [shop.sell(seller) for _ in range(6)]
    assert shop.metric("bahi_circuit_open", party="stripe") == 1

    ours = [
        intent("requires_capture", metadata={"bahi_payment_id": each.id})[1] for each in payments
    ]
    listener.answers |= {
        "payment_intents": [error(500, stripe_should_retry="false", idempotent_replayed="true")],
        "list payment_intents": [listed(*ours)],
        "pi_1": [intent("requires_capture")],
    }
    for payment in payments:
        shop.becomes(payment, "captured")


def test_a_provider_that_keeps_failing_is_left_alone_until_it_is_back(shop, seller, listener):
    down = [error(503, stripe_should_retry="false")]
    listener.answers |= dict.fromkeys(
        ["payment_intents", "list payment_intents", "list events"], down
    )
    payments = [shop.sell(seller) for _ in range(8)]
    assert shop.metric("bahi_circuit_open", party="stripe") == 1
    assert "is failing, so calls to it wait" in str(
        [shop.payment(payment.id) for payment in payments]
    )

    listener.answers["payment_intents"] = [intent("requires_capture")]
    for payment in payments:
        shop.becomes(payment, "captured")
    assert shop.metric("bahi_circuit_open", party="stripe") == 0


def ruled_captured(shop, seller, listener, id):
    """A payment whose capture got no answer, and which an operator said had moved."""
    listener.answers |= {
        "payment_intents": [intent("requires_capture", id=id)],
        "capture": [error(500, stripe_should_retry="false")],
        id: [intent("requires_capture", id=id)],
    }
    payment = shop.sell(seller)
    shop.payment_gets_stuck(payment)
    return shop.becomes(shop.settle_payment(payment.id, moved=True, reason="a guess"), "captured")


@pytest.mark.parametrize("delay", [0, 1, 86_400], ids=["available", "released", "pending"])
def test_a_wrong_manual_decision_is_undone_with_its_refunds_and_no_webhook(
    shop, seller, listener, delay
):
    [provider] = shop.providers()
    shop.set_provider("stripe", "stripe", provider.accounts, available_after=delay)
    id = f"pi_ruled_{delay}"
    payment = ruled_captured(shop, seller, listener, id)
    listener.answers["refunds"] = [error(500, stripe_should_retry="false")]
    ruled = shop.refund_payment(payment.id, 2000)
    shop.refund_gets_stuck(ruled)
    shop.refund_becomes(shop.settle_refund(ruled.id, moved=True, reason="a guess"), "succeeded")
    if delay < 2:
        eventually(lambda: shop.posted(seller) == 7200)
    shop.refund_payment(payment.id, 1000)

    listener.answers[id] = [intent("canceled", id=id, cancellation_reason="automatic")]
    shop.database.query("UPDATE payments SET ask_at = now() WHERE id = $1", payment.id)
    undone = shop.becomes(payment, "failed")
    assert (undone.failure, undone.captured) == ("authorization_expired", 0)
    assert [refund.state for refund in undone.refunds] == ["failed", "failed"]
    assert shop.entry(undone.undo_entry_id).kind == "payment.undone"
    accounts = provider.accounts["INR"]
    for name in (seller, accounts.receivable, accounts.fees, *[f"pending:{seller}"] * bool(delay)):
        balance = shop.balance(name)
        assert (name, balance.posted, balance.pending_debits) == (name, 0, 0)


def test_a_manual_decision_of_the_wrong_amount_is_corrected_before_a_payout(shop, seller, listener):
    payment = ruled_captured(shop, seller, listener, "pi_part")
    part = intent("succeeded", id="pi_part", amount_received=4000)
    event = {
        "id": "evt_part",
        "data": {"object": part[1] | {"metadata": {"bahi_payment_id": payment.id}}},
    }
    listener.answers |= {"pi_part": [part], "list events": [listed(event)]}

    run = shop.wait_for_payout_run(start_run(shop, seller).id)
    assert (run.total, shop.payment(payment.id).captured_fee) == (3600, 400)


def start_run(shop, prefix):
    own = {role: shop.open(role, shared=True) for role in ("clearing", "bank", "suspense")}
    return shop.start_payout_run(prefix, "INR", **own)


def test_a_run_waits_for_the_provider_but_not_for_a_stranger_or_a_stuck_seller(shop, listener):
    prefix = unique("sellers")
    sound, doubtful = (
        shop.open_account(f"{prefix}:{name}", "liability", "INR").name for name in "ab"
    )
    for seller, id in ((sound, "pi_sound"), (doubtful, "pi_doubtful")):
        listener.answers["payment_intents"] = [intent("requires_capture", id=id)]
        listener.answers["capture"] = [intent("succeeded", id=id)]
        shop.sell(seller)
    listener.answers["list events"] = [error(503, stripe_should_retry="false")]
    run = start_run(shop, prefix)
    assert (run.state, run.paid) == ("paying", 0)
    assert run.history[-1].note.startswith("stripe answered 503")

    # Stripe gives no usable answer about either dispute. They come on two pages.
    stranger, ours = (
        {
            "id": f"evt_{id}",
            "data": {
                "object": {"object": "dispute", "id": f"du_{id}", "payment_intent": f"pi_{id}"}
            },
        }
        for id in ("stranger", "doubtful")
    )
    listener.answers["list events"] = [listed(stranger, has_more=True), listed(ours), listed()]
    eventually(lambda: sent(listener, "du_doubtful"))
    assert shop.payout_run(run.id).state == "paying"

    def is_sent():
        shop.has_waited_ten_minutes("provider_messages", "stripe:evt_doubtful")
        return shop.payout_run(run.id).state == "sent"

    eventually(is_sent, 60)
    paid, skipped = shop.payouts(run.id)
    assert (paid.state, skipped.state, shop.posted(doubtful)) == ("paid", "skipped", 9000)
    assert "du_doubtful is stuck" in skipped.reason
    shop.database.execute("DELETE FROM provider_messages")


def test_a_retired_provider_takes_no_payment_and_holds_up_no_run(shop, seller, listener, bahi):
    listener.answers["payment_intents"] = [intent("requires_capture")]
    shop.sell(seller)
    listener.answers["list events"] = [error(401, "invalid_request_error")]
    run = start_run(shop, seller)
    assert "bahi providers set stripe --retired" in shop.payout_run(run.id).history[-1].note

    assert "retired" in bahi("providers", "set", "stripe", "--retired")
    assert shop.wait_for_payout_run(run.id).total == 9000
    with pytest.raises(errors.InvalidRequest, match="stripe is retired"):
        shop.sell(seller)


@pytest.mark.parametrize("status", ["open", "debits_frozen"])
def test_a_pending_refund_that_the_seller_cannot_cover_stops_its_payout(shop, listener, status):
    seller, id = shop.open("seller", no_overdraft=True), f"pi_{status}"
    refund = {"id": f"re_{status}", "object": "refund", "amount": 10_000, "payment_intent": id}
    listener.answers |= {
        "payment_intents": [intent("requires_capture", id=id)],
        "capture": [intent("succeeded", id=id)],
        refund["id"]: [(200, refund | {"status": "pending"})],
    }
    payment = shop.sell(seller, fee=0)
    shop.pay(seller, shop.bank, 4000)
    shop.change_account(seller, status=status)
    webhook(shop, refund)
    eventually(lambda: [each.state for each in shop.payment(payment.id).refunds] == ["pending"])
    eventually(lambda: shop.database.query("SELECT FROM refunds WHERE step = 'check'"))
    shop.change_account(seller, status="open")

    assert shop.wait_for_payout_run(start_run(shop, seller).id).total == 0
    assert shop.available(seller) == (-4000 if status == "open" else 6000)
    listener.answers[refund["id"]] = [(200, refund | {"status": "succeeded"})]
    webhook(shop, refund)
    shop.comes_to_rest()
    assert (shop.posted(seller), shop.available(seller)) == (-4000, -4000)


@pytest.mark.parametrize(
    ("transactions", "booked"),
    [
        ([(-11_000, None), (2200, None)], [-10_000, 2000]),
        ([(-11_000, 1.1), (2160, 1.08)], [-10_000, 2000]),
        ([(-11_000, 1.1), (10_833, 1.08333)], [-10_000, 10_000]),
        ([(-11_000, None), (11_300, None)], [-10_000, 10_000]),
        ([(-73, 0.00734), (75, 0.00746)], [-10_000, 10_000]),
    ],
)
def test_a_dispute_s_movements_are_taken_back_to_the_payment_s_currency(transactions, booked):
    dispute = {"id": "du", "status": "lost", "reason": "fraudulent", "payment_intent": "pi"}
    dispute |= {"amount": 10_000, "currency": "eur"}
    dispute["balance_transactions"] = [
        {"id": f"txn_{amount}", "amount": amount, "currency": "usd", "exchange_rate": rate}
        for amount, rate in reversed(transactions)
    ]
    read = stripe_objects.chargeback(msgspec.convert(dispute, stripe_objects.Dispute))
    assert list(read.movements.values()) == booked


def test_a_reinstatement_that_the_release_booked_as_whole_is_corrected(
    release, serve, new_database, listener
):
    dispute = {"id": "du_9", "object": "dispute", "status": "lost", "reason": "fraudulent"}
    dispute |= {"amount": 10_000, "currency": "inr", "payment_intent": "pi_9"}
    dispute["balance_transactions"] = [
        {"id": "txn_out", "amount": -110, "currency": "usd"},
        {"id": "txn_in", "amount": 22, "currency": "usd"},
    ]
    listener.answers = {
        "payment_intents": [intent("requires_capture", id="pi_9")],
        "capture": [intent("succeeded", id="pi_9")],
        "du_9": [(200, dispute)],
        "list disputes": [listed(dispute)],
    }
    old = serve(*new_database.flags, PYTHONPATH=str(release.source), **access_to(listener))
    with Shop(old.url, new_database) as shop:
        seller, *names = (shop.open(role) for role in ("seller", "due", "fees", "suspense"))
        shop.set_provider("stripe", "stripe", {"INR": ProviderAccounts(*names)})
        payment = shop.sell(seller, fee=0)
        webhook(shop, dispute)
        shop.comes_to_rest()
        assert shop.posted(seller) == 10_000
    old.stop()

    with Shop(serve(*new_database.flags, **access_to(listener)).url, new_database) as shop:
        shop.hears_the_provider()
        assert (shop.posted(seller), shop.payment(payment.id).disputes[0].withdrawn) == (2000, 8000)


def test_real_books_and_a_sandbox_never_mix(shop, server, database):
    line = reason("serve", "--data", server.data, *database.flags, "--sandbox")
    assert "has the real provider stripe" in line
    with pytest.raises(errors.NotFound, match="--sandbox"):
        shop.settle_sandbox("INR")

    seller, *names = (
        shop.open(name, currency="EUR") for name in ("seller", "due", "fees", "suspense")
    )
    shop.set_provider("other", "stripe", {"EUR": ProviderAccounts(*names)})
    with pytest.raises(errors.Unavailable, match="without BAHI_PROVIDER_OTHER_URL"):
        shop.create_payment(500, "EUR", seller, "pm_ok")
    assert list(shop.payments(to=seller)) == []
