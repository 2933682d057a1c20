"""Only a clear yes from the bank's fraud check lets a transfer go."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bahi.client import errors
from tests.features.banking.branch import example_bank

pytestmark = pytest.mark.one_shard

ANSWERS = {
    1: (200, b'{"allow": true, "score": 0.1}'),
    2: (200, b'{"allow": false}'),
    3: (500, b'{"allow": true}'),
    4: (200, b'{"allow": "yes"}'),
    5: (200, b"OK"),
}
SILENCE = 6


class ByAmount(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.asked.append((self.headers["authorization"], asked))
        if asked["amount"] == SILENCE:
            self.server.closing.wait()
            return
        status, body = ANSWERS[asked["amount"]]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def fraud_check():
    with ThreadingHTTPServer(("127.0.0.1", 0), ByAmount) as server:
        server.asked, server.closing = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_anything_but_a_yes_declines_the_transfer_for_good(new_branch, fraud_check):
    branch = new_branch(
        example_bank() | {"fraud_check": True},
        BAHI_FRAUD_CHECK_URL=f"http://127.0.0.1:{fraud_check.server_port}/screen",
        BAHI_FRAUD_CHECK_KEY="s3cret",
    )
    asha, bela = branch.customer(100), branch.customer()

    allowed = branch.move(asha, bela, 1)
    for amount in (2, 3, 4, 5, SILENCE):
        with pytest.raises(errors.Declined):
            branch.move(asha, bela, amount, idempotency_key=f"try-{amount}")
    asked_so_far = len(fraud_check.asked)
    with pytest.raises(errors.Declined, match="the fraud check declined it"):
        branch.move(asha, bela, 2, idempotency_key="try-2")

    key, first = fraud_check.asked[0]
    assert (key, first["id"], first["from"], first["to"]) == (
        "Bearer s3cret",
        allowed.id,
        asha,
        bela,
    )
    assert (branch.posted(bela), len(fraud_check.asked)) == (1, asked_so_far)
    assert "s3cret" not in branch.server.log


def test_a_server_that_was_not_told_where_to_ask_lets_nothing_through(new_branch):
    branch = new_branch(example_bank() | {"fraud_check": True})
    asha = branch.customer(100)

    with pytest.raises(errors.Declined, match="BAHI_FRAUD_CHECK_URL"):
        branch.remit(asha, 1)
    assert branch.posted(asha) == 100
