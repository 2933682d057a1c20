"""A real server agrees with the model: what it decides is also what it stores and reports."""

import pytest

from tests.support.model.machine import ServedBookkeeping, run_machine
from tests.support.sizes import size


@pytest.mark.parametrize(
    "examples", [4, pytest.param(size(14, thorough=40), marks=pytest.mark.long)]
)
def test_the_ledger_agrees_with_the_model(books, examples):
    seen = run_machine(ServedBookkeeping, lambda: books, examples, steps=40)

    # A run that met none of these would have proved little.
    assert {"capture", "refund", "reversal", "insufficient_funds", "limit_exceeded"} <= set(seen)
