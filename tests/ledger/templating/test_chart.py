"""A chart is checked when it is applied, and its history never changes."""

import pytest

from bahi.client.errors import Forbidden, InvalidRequest, Refused, Unbalanced, VersionConflict
from tests.support.bookkeeper import Bookkeeper
from tests.support.charts import example_chart, moved, order, template_in, with_commission
from tests.support.servers import ADMIN_KEY, reason

ACCOUNTS = [
    {"name": "cash", "type": "asset", "currency": "INR"},
    {"name": "dollars", "type": "asset", "currency": "USD"},
    {"name": "sales", "type": "revenue", "currency": "INR"},
    {"name": "due:{to}", "type": "liability", "currency": "INR"},
]
WHOLE = {"debit": "cash", "amount": "{amount}"}
REST = {"credit": "due:{to}", "amount": "remainder"}


def chart_with(*postings, **fields):
    parameters = {"amount": "amount", "to": "name"}
    template = {"name": "sold", "version": 1, "parameters": parameters, "postings": postings}
    return {"accounts": ACCOUNTS, "templates": [template | fields]}


def share(size, account="sales"):
    return {"credit": account, "amount": "{amount}", "share": size}


@pytest.mark.one_shard
@pytest.mark.parametrize(
    ("postings", "cause"),
    [
        ([WHOLE, share("90%")], "can differ"),
        ([WHOLE, share("10%"), share("90%", "due:{to}")], "can differ"),  # Both may round up.
        ([WHOLE, share(None), {"credit": "due:{to}", "amount": 5}], "can differ"),
        ([WHOLE, share("101%"), REST], "leave nothing to credit to due:{to}"),
        ([WHOLE, {"debit": "sales", "amount": "remainder"}], "leave nothing to debit"),
        ([WHOLE, REST, {"credit": "sales", "amount": "remainder"}], "only one posting"),
        ([WHOLE, {"credit": "dollars", "amount": "remainder"}], "cannot balance in INR"),
    ],
)
def test_a_template_that_cannot_balance_is_refused(books, postings, cause):
    with pytest.raises(Unbalanced) as refusal:
        books.apply_chart(chart_with(*postings))
    assert refusal.value.detail.startswith("template 'sold': ")
    assert cause in refusal.value.detail
    assert books.chart().version == 0


@pytest.mark.one_shard
@pytest.mark.parametrize(
    ("chart", "cause"),
    [
        (chart_with(WHOLE, REST | {"credit": "owed:{to}"}), "fits none of the chart's accounts"),
        (chart_with(WHOLE, REST | {"credit": "due:{who}"}), "{who} must be a parameter"),
        (chart_with(WHOLE, REST | {"credit": "due:{amount}"}), "of the type name"),
        (chart_with(WHOLE | {"amount": "{amount} * 2"}, REST), "an amount is minor units"),
        (chart_with(WHOLE, share("0.1"), REST), "must be a share"),
        (chart_with(WHOLE, share(None, "dollars")), "an amount of both INR and USD"),
        (chart_with(WHOLE, REST, reference="{to.__class__}"), "has a brace"),
        (chart_with(WHOLE, REST, defaults={"amount": "ten"}), "the default of amount"),
        (chart_with(WHOLE, REST, defaults={"tip": 5}), "is not a parameter"),
        (chart_with(WHOLE, REST, parameters={"To": "name"}), "a word in lower case"),
        (chart_with(WHOLE | {"amount": 5}, REST), "no posting uses the amount"),
        (chart_with(WHOLE, share("10%") | {"amount": 5}, REST), "must be of a parameter"),
        (chart_with(WHOLE | {"currency": "USD"}, REST), "is kept in INR"),
        (chart_with(WHOLE), "at least 2 postings"),
        (chart_with(WHOLE, REST, hold="sold"), "hold goes with"),
        (chart_with(WHOLE, REST, final=False), "is for a capture"),
        (chart_with(WHOLE, REST, expires_in_seconds=60), "is for a hold"),
        (chart_with(WHOLE, REST, does="void", reference="x"), "needs hold"),
        (chart_with(WHOLE, REST, does="void", hold="sold", reference="x"), "has no postings"),
        (chart_with(WHOLE, REST, does="hold"), "needs a reference"),
        (chart_with(WHOLE, REST, does="capture", hold="sold", reference="x"), "makes a hold"),
        ({"accounts": [*ACCOUNTS, ACCOUNTS[0] | {"name": "due:tax"}]}, "could fit both"),
        ({"accounts": [ACCOUNTS[0] | {"name": "{any}:cash"}]}, "any segment but the first"),
        ({"accounts": [ACCOUNTS[0] | {"name": "bahi:{x}"}]}, "the ledger's own"),
        ({"accounts": [ACCOUNTS[0] | {"currency": "XYZ"}]}, "neither in ISO 4217"),
        ({"accounts": [ACCOUNTS[0] | {"owner": "{x}"}]}, "{x} is not in its name"),
        ({"accounts": [ACCOUNTS[0] | {"shared": True, "ceiling": 5}]}, "cannot be shared"),
    ],
)
def test_a_mistake_in_a_chart_is_named(books, chart, cause):
    with pytest.raises(InvalidRequest) as refusal:
        books.apply_chart(chart)
    assert cause in refusal.value.detail


@pytest.mark.one_shard
def test_the_command_names_the_part_of_the_file_that_is_wrong(books, tmp_path):
    path = tmp_path / "chart.toml"
    server = {"BAHI_URL": books.url, "BAHI_API_KEY": ADMIN_KEY}

    path.write_text('[[accounts]]\nname = "cash"\ntype = "asset"\ncurrency = "INR"\nceiling = 1.5')
    assert "account 'cash': ceiling: expected a whole number" in reason("apply", path, **server)
    path.write_text("[[accounts]]\nname = cash")
    assert "line 2" in reason("apply", path, **server)


def test_only_an_operator_who_reaches_every_account_applies_a_chart(books):
    for caller in (books.acting_as("service"), books.acting_as("operator", prefixes=["cash"])):
        with pytest.raises(Forbidden):
            caller.apply_chart(chart_with(WHOLE, REST))


def test_each_version_is_journalled_and_none_is_ever_changed(new_books, new_database, serve):
    books, chart = new_books, example_chart("marketplace")
    other_server = Bookkeeper(serve(*new_database.flags).url)
    assert books.dry_run().apply_chart(chart).version == 1
    assert books.chart().version == 0
    assert len(books.apply_chart(chart).differences) == 10
    first = other_server.book_event("payment.captured", order("4471"), id="evt_1")

    with pytest.raises(InvalidRequest, match="never change: give this version 2"):
        books.apply_chart(with_commission(chart, "6%", version=1))
    with_commission(chart, "6%", version=2)
    template_in(chart, "payment.captured")["parameters"]["channel"] = "text"
    with pytest.raises(VersionConflict):
        books.apply_chart(chart, expected_version=0)
    [difference] = books.apply_chart(chart, expected_version=1).differences
    assert "+ credit commission_revenue: 6% of {amount}" in difference.details

    second = other_server.book_event("payment.captured", order("4471", channel="web"))
    assert (first.template.version, moved(first)["commission_revenue"]) == (1, -12_495)
    assert (second.template.version, moved(second)["commission_revenue"]) == (2, -7_497)
    # The new version would refuse this event, but a late copy is still only a copy.
    assert books.book_event("payment.captured", order("4471"), id="evt_1") == first
    assert template_in({"templates": books.chart(1).templates}, "payment.captured")["version"] == 1

    shown = books.chart()
    again = books.dry_run().apply_chart({"accounts": shown.accounts, "templates": shown.templates})
    assert (again.version, again.differences) == (2, [])

    books.apply_chart({"accounts": chart["accounts"]})
    with pytest.raises(InvalidRequest, match="give this version 3"):
        books.apply_chart(chart)
    with pytest.raises(Refused, match="never changes once an account is open"):
        books.apply_chart({"accounts": [chart["accounts"][0] | {"type": "expense"}]})
    journalled = "SELECT count(*) FROM changes WHERE type IN ('chart.applied', 'chart.mirrored')"
    assert {count for [count] in new_database.on_each_shard(journalled)} == {3}
