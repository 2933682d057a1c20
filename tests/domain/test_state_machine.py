"""The rules agree with a naive model over many random days of bookkeeping."""

import pytest

from tests.support.ledgers.in_process import InProcessBooks
from tests.support.model.machine import Bookkeeping, run_machine
from tests.support.sizes import size

pytestmark = pytest.mark.one_shard

# A run that met none of these would have proved little.
OUTCOMES = {
    *("capture", "refund", "reversal", "expiry", "atomic batch", "atomic refusal"),
    *("insufficient_funds", "limit_exceeded", "exceeds_hold", "exceeds_original"),
    "already_redriven",
}


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "examples", [30, pytest.param(size(100, thorough=1000), marks=pytest.mark.long)]
)
def test_the_rules_agree_with_the_model(examples):
    assert set(run_machine(Bookkeeping, InProcessBooks, examples, steps=50)) >= OUTCOMES
