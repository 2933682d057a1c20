"""Payments and payouts from a terminal, and the examples in their pages."""

import csv
import json
import re

import pytest

from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY, eventually, reason

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


@pytest.mark.parametrize("page", ["docs/guides/payments.md", "docs/guides/sandbox.md"])
def test_the_manual_s_example_prints_what_it_says(serve, new_database, tmp_path, page):
    url = serve(*new_database.flags, "--sandbox").url
    script = examples(page, "sh")[0].replace("/tmp/", f"{tmp_path}/")
    printed = run("bash", "-ec", script, BAHI_URL=url, BAHI_API_KEY=ADMIN_KEY)
    assert printed.endswith(examples(page, "text")[0])


def test_a_sale_is_captured_in_part_disputed_and_paid_out(shop, seller, bahi, access):
    sale = ["payments", "create", seller, "100.00", "--fee", "10", "--method", "pm_ok", "--manual"]
    id = json.loads(bahi(*sale, "--json"))["id"]
    assert "80.00 INR, of which 8.00 is our fee" in bahi("payments", "capture", id, "80")
    assert "hold_ended" in reason("payments", "cancel", id, **access)
    assert "succeeded" in bahi("payments", "refund", id, "20.00")
    bahi("sandbox", "incident", id, "dispute_opened", "4.00")
    eventually(lambda: shop.payment(id).disputes)
    assert re.search("4.00 withdrawn.*rf_.*it is booked", bahi("payments", "show", id), re.S)
    assert id in bahi("payments", "list", "--refunds", "--to", seller)

    run_id = json.loads(bahi("payouts", "run", seller, "INR", "--json"))["id"]
    [row] = csv.DictReader(bahi("payouts", "list", run_id, "--csv").splitlines())
    assert (row["account"], row["amount"]) == (seller, "50.00")
    assert len(re.findall("je_", bahi("payouts", "entries", row["payout"]))) == 3
    assert "cleared" in bahi("payouts", "confirm", run_id, "--total", "50.00")
    assert "returned: closed" in bahi("payouts", "return", row["payout"], "--reason", "closed")
    assert run_id in bahi("payouts", "runs")


def test_a_provider_keeps_the_settings_that_are_not_given(shop, bahi):
    names = [shop.open(name, currency="EUR") for name in ("receivable", "fees", "suspense")]
    flags = [f"--{name.partition('_')[0]}={name}" for name in names]
    bahi("providers", "set", "sandbox", *flags, "--available-after", "2d")
    assert ", ".join(names) in bahi("providers", "set", "sandbox", "--available-after", "0s")
