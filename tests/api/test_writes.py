"""Every write, and each of its fields, is classified for four eyes and prefixes, and truly."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from bahi.api.bodies.account_bodies import AccountChange, NewAccount
from bahi.api.decoding import shaped
from bahi.domain.access.callers import Caller
from bahi.domain.access.four_eyes import AwaitingApproval, overrides_chart
from bahi.domain.commands import OpenAccount, Submission, make_request
from bahi.domain.decide import decide
from bahi.domain.draft import Draft
from bahi.domain.money import Currency
from bahi.domain.templating.accounts import as_charted
from bahi.domain.templating.model import Chart, Pattern
from tests.support.routes.writes import MARKS, TREATMENTS, WRITES, fields_of_writes, mark_of, marked

pytestmark = pytest.mark.one_shard

OPERATOR = Caller("maker", "operator")
TERMS = {
    "status": "open",
    "shared": True,
    "clearing": True,
    "fx": True,
    "no_overdraft": True,
    "overdraft_limit": 5,
    "ceiling": 5,
    "limits": [{"direction": "debit", "per": "day", "max_count": 5}],
    "clears_within": 5,
}


def terms_of(shape):
    return sorted(field for owner, field in marked("terms") if owner == shape.__name__)


def test_every_write_is_classified():
    assert set(TREATMENTS) == set(WRITES), "see tests/support/routes/writes.py"


def test_every_field_of_a_write_is_classified():
    fields = fields_of_writes()
    unlisted = {(shape.__name__, field) for shape, field in fields if mark_of(shape, field) is None}
    assert not unlisted, "see tests/support/routes/writes.py"
    assert set(MARKS) <= {
        (base.__name__, field) for shape, field in fields for base in shape.__mro__
    }
    assert set(MARKS.values()) == {"", "reach", "force", "terms", "free"}


def change_to_a_frozen_account(body):
    draft = Draft(0, 0, datetime.now(UTC), ZoneInfo("UTC"), policy=("limits",))
    draft.currencies["INR"] = Currency("INR", 2)
    changes = [shaped(each, AccountChange).command("fees") for each in ({"status": "frozen"}, body)]
    commands = [OpenAccount("fees", "revenue", "INR"), *changes]
    requests = tuple(make_request(command, OPERATOR, None) for command in commands)
    return decide(draft, Submission(requests))[-1].result


@pytest.mark.parametrize("field", terms_of(AccountChange))
def test_a_change_to_any_of_an_accounts_terms_waits(field):
    assert isinstance(change_to_a_frozen_account({field: TERMS[field]}), AwaitingApproval)


def test_a_change_to_an_accounts_metadata_does_not_wait():
    assert change_to_a_frozen_account({"metadata": {"tier": 2}}).metadata == '{"tier":2}'


@pytest.mark.parametrize("field", terms_of(NewAccount))
def test_opening_an_account_on_any_other_term_overrides_the_chart(field):
    chart = Chart(accounts=(Pattern("fees", "revenue", "INR"),))

    def overrides(**terms):
        command = as_charted(chart, shaped({"name": "fees", **terms}, NewAccount).command())
        return overrides_chart(chart, make_request(command, OPERATOR, None))

    assert (overrides(), overrides(**{field: TERMS[field]})) == (False, True)
