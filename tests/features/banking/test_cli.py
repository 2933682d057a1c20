"""A bank from a terminal, and the examples in its pages."""

import json
import re
import tomllib

import pytest

from tests.features.banking.branch import example_bank
from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY, reason

pytestmark = pytest.mark.one_shard


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("page", "flags"),
    [("docs/guides/transfers.md", ["--sandbox"]), ("docs/guides/end-of-day.md", [])],
)
def test_the_manual_s_example_prints_what_it_says(serve, new_database, page, flags):
    url = serve(*new_database.flags, *flags).url
    printed = run("bash", "-ec", examples(page, "sh")[0], BAHI_URL=url, BAHI_API_KEY=ADMIN_KEY)
    assert re.sub(" +\n", "\n", printed).endswith(examples(page, "text")[0])


def test_the_manual_s_gateway_completes_a_transfer(branch, access):
    transfer = branch.remit(branch.customer(100), 100)
    printed = run("python", "-c", examples("docs/guides/transfers.md", "python")[0], **access)

    assert f"{transfer.id} recorded" in printed
    assert branch.at_rest(transfer).state == "completed"


@pytest.mark.long
def test_the_manual_s_terms_limits_and_schedules_are_taken(new_branch):
    terms = tomllib.loads("".join(examples("docs/guides/end-of-day.md", "toml")))["products"][
        "savings"
    ]
    branch = new_branch(example_bank(**terms))
    branch.open_account("deposit:1001")
    schedules = examples("docs/guides/end-of-day.md", "text")[1].replace("SCHEDULE_ID", '"$id"')
    first_id = "id=$(bahi schedules list | grep -o 'sch_[^ ]*' | tail -1)\n"
    script = schedules.replace("bahi schedules attempts", first_id + "bahi schedules attempts")
    script += examples("docs/guides/transfers.md", "text")[1]
    run("bash", "-ec", script, BAHI_URL=branch.url, BAHI_API_KEY=ADMIN_KEY)

    assert [(schedule.every, schedule.state) for schedule in branch.schedules()] == [
        ("year", "active"),
        ("month", "cancelled"),
    ]
    assert {limit.kind for limit in branch.account("deposit:1001").limits} == {
        "transfer",
        "transfer.imps",
    }


def test_an_operator_plays_the_gateway_by_hand(branch, bahi, access, tmp_path):
    asha = branch.customer(10_000)
    send = ["transfers", "send", asha, "50100", "40.00", "--rail", "imps", "--bank", "HDFC01"]
    id = json.loads(bahi(*send, "--json"))["id"]
    assert re.search(f"send +{id} .* 40.00", bahi("gateway", "collect", "imps"))
    assert "recorded" in bahi("gateway", "status", "imps", id, "credited")
    assert "completed, not yet settled" in bahi("transfers", "list", "--account", asha)

    lines, payments = tmp_path / "cycle.json", tmp_path / "inward.json"
    lines.write_text(json.dumps([{"id": id, "amount": 4000, "returned": True, "reason": "shut"}]))
    payments.write_text(json.dumps([{"id": id, "from": "7", "to": asha, "amount": 5, "bank": "B"}]))
    bahi("gateway", "settle", "imps", "cycle 2", lines)
    bahi("gateway", "inward", "imps", payments)
    branch.comes_to_rest()

    assert "it came back in cycle 2: shut" in bahi("transfers", "show", id)
    assert branch.posted(asha) == 10_005
    assert "no rail 'swift'" in reason("gateway", "collect", "swift", **access)
