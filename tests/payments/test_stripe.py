"""Stripe's documented rules, against a loopback server that answers as each test tells it to."""

import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from bahi.client import errors
from bahi.client.payments import ProviderAccounts
from tests.payments.shop import Shop
from tests.support.bookkeeper import unique
from tests.support.servers import Server, eventually, reason

API_KEY, SECRET = "sk_test_of_this_file", "whsec_of_this_file"
NOTHING_FOUND = (200, {"object": "search_result", "data": []})


def intent(status, **more):
    return 200, {"id": "pi_1", "object": "payment_intent", "status": status, **more}


def error(status, type="api_error", **headers):
    return status, {"error": {"type": type, "message": f"about the key {API_KEY}"}}, headers


class Scripted(BaseHTTPRequestHandler):
    """It answers from a list for the path's last word, and repeats the last. None hangs up."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        word = self.path.partition("?")[0].rpartition("/")[2]
        self.server.calls.append((word, self.headers["idempotency-key"], body))
        answers = self.server.answers.get(word, [NOTHING_FOUND])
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
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield listener
        listener.shutdown()


@pytest.fixture(scope="module")
def server(database, listener, tmp_path_factory):
    access = {
        "BAHI_PROVIDER_STRIPE_URL": f"http://127.0.0.1:{listener.server_port}",
        "BAHI_PROVIDER_STRIPE_KEY": API_KEY,
        "BAHI_PROVIDER_STRIPE_WEBHOOK_SECRET": SECRET,
    }
    with Server(tmp_path_factory.mktemp("server"), *database.flags, **access) as running:
        yield running


@pytest.fixture
def shop(books, database, server, listener):
    listener.calls, listener.answers = [], {"capture": [intent("succeeded")]}
    with Shop(books.url, database) as shop:
        names = [shop.open(it, shared=True) for it in ("receivable", "fees", "suspense")]
        shop.set_provider("stripe", "stripe", {"INR": ProviderAccounts(*names)})
        yield shop
        shop.comes_to_rest()
        histories = [shop.payment(it.id) for it in shop.payments()]
    assert API_KEY not in server.log + repr(histories)


def sent(listener, word="payment_intents"):
    return [(key, body) for called, key, body in listener.calls if called == word]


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


def test_a_500_is_never_a_failure_and_its_payment_is_found_by_our_id(shop, seller, listener):
    found = (200, {"object": "search_result", "data": [intent("requires_capture")[1]]})
    listener.answers |= {
        "payment_intents": [error(500, stripe_should_retry="false")],
        "search": [NOTHING_FOUND, found],
        "pi_1": [intent("requires_capture")],
    }
    shop.becomes(shop.sell(seller), "captured")
    asked = [word for word, *_ in listener.calls]
    assert asked == [*["payment_intents", "search"] * 2, "pi_1", "capture"]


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
    eventually(lambda: sent(listener, "search"))

    listener.answers["pi_1"] = [intent("requires_capture")]
    assert webhook(shop, intent("canceled", metadata={"bahi_payment_id": payment.id})[1]) == 200
    shop.becomes(payment, "captured")
    assert sent(listener) == []


def test_an_operator_s_ruling_waits_for_a_second_and_yields_to_the_provider(shop, seller, listener):
    listener.answers |= {
        "payment_intents": [intent("requires_capture")],
        "capture": [error(500, stripe_should_retry="false")],
        "pi_1": [intent("requires_capture")],
    }
    payment, colleague = shop.sell(seller), shop.acting_as("admin")

    def is_stuck():
        shop.has_waited_ten_minutes("payments", payment.id)
        return shop.payment(payment.id).stuck_at

    def approved(ask):
        with pytest.raises(errors.AwaitingApproval) as waiting:
            ask()
        proposal = shop.proposal(waiting.value.proposal_id)
        colleague.approve(proposal.id, proposal.hash)

    eventually(is_stuck)
    shop.set_policy(["entries", "rulings"])
    with pytest.raises(errors.Forbidden, match="alone"):
        shop.sell(seller)
    approved(lambda: shop.settle_payment(payment.id, moved=False, reason="not in the dashboard"))
    assert shop.becomes(payment, "failed").failure == "settled_by_an_operator"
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
    assert [word for word, *_ in listener.calls] == ["re_1"]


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
    told = [it.type for it in shop.events(prefix=seller, types=["dispute.*"])]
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
        "re_4": [(200, refund | {"status": it}) for it in ("succeeded", "failed")],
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

    assert [it.amount for it in shop.statement(seller).lines] == [-10_000, 2000, -2000, 500, -500]
    told = [it.type for it in shop.events(prefix=seller, types=["refund.*"])]
    assert told == ["refund.failed"] * 2


def test_a_webhook_of_what_the_provider_does_not_have_is_given_up_after_a_day(shop, listener):
    listener.answers["re_5"] = [(404, {"error": {"code": "resource_missing"}})]
    webhook(shop, {"id": "re_5", "object": "refund"})
    eventually(lambda: len(sent(listener, "re_5")) > 1)
    shop.database.query("UPDATE provider_messages SET received_at = now() - interval '1 day'")
    eventually(lambda: not shop.database.query("SELECT FROM provider_messages WHERE tries > 0"), 20)


def test_a_500_that_is_only_replayed_does_not_keep_the_circuit_open(shop, seller, listener):
    down = [error(500, stripe_should_retry="false")]
    listener.answers |= {"payment_intents": down, "search": down}
    payments = [shop.sell(seller) for _ in range(6)]
    assert shop.metric("bahi_circuit_open", party="stripe") == 1

    listener.answers |= {
        "payment_intents": [error(500, stripe_should_retry="false", idempotent_replayed="true")],
        "search": [(200, {"object": "search_result", "data": [intent("requires_capture")[1]]})],
        "pi_1": [intent("requires_capture")],
    }
    for payment in payments:
        shop.becomes(payment, "captured")


def test_a_provider_that_keeps_failing_is_left_alone_until_it_is_back(shop, seller, listener):
    down = [error(503, stripe_should_retry="false")]
    listener.answers |= {"payment_intents": down, "search": down}
    payments = [shop.sell(seller) for _ in range(8)]
    assert shop.metric("bahi_circuit_open", party="stripe") == 1
    assert "is failing, so calls to it wait" in str([shop.payment(it.id) for it in payments])

    listener.answers["payment_intents"] = [intent("requires_capture")]
    for payment in payments:
        shop.becomes(payment, "captured")
    assert shop.metric("bahi_circuit_open", party="stripe") == 0


def test_real_books_and_a_sandbox_never_mix(shop, database, tmp_path):
    line = reason("serve", "--data", tmp_path, *database.flags, "--sandbox")
    assert "has the real provider stripe" in line
    with pytest.raises(errors.NotFound, match="--sandbox"):
        shop.settle_sandbox("INR")

    seller, *names = (shop.open(it, currency="EUR") for it in ("seller", "due", "fees", "suspense"))
    shop.set_provider("other", "stripe", {"EUR": ProviderAccounts(*names)})
    with pytest.raises(errors.Unavailable, match="without BAHI_PROVIDER_OTHER_URL"):
        shop.create_payment(500, "EUR", seller, "pm_ok")
    assert list(shop.payments(to=seller)) == []
