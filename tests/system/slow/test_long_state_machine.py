"""The state machine again, over more and longer days of bookkeeping."""

from tests.ledger.write.test_state_machine import keep_books


def test_the_ledger_agrees_with_the_model_for_longer(books):
    seen = keep_books(books, examples=32, steps=50)

    assert {"expiry", "exceeds_hold", "exceeds_original", "already_redriven"} <= set(seen)
