"""The ledger goes back to a backup, and the network remembers all that came after it."""

from contextlib import contextmanager

import pytest

from bahi.client import errors
from bahi.client.transfers import Order
from tests.features.banking.branch import IN_MUMBAI, LAKH, Branch, example_bank, inward
from tests.support.servers import eventually

pytestmark = [pytest.mark.long, pytest.mark.one_shard]

RAILS = ("imps", "neft", "rtgs")
PAID_OUT = """
SELECT coalesce(sum(CASE WHEN fate = 'inward' THEN -amount ELSE amount END), 0)
FROM sandbox_rail_payments WHERE rail = $1 AND settled_at IS NOT NULL AND returned_at IS NULL
"""


@pytest.fixture
def serving(serve):
    @contextmanager
    def served(database, *flags):
        server = serve(*database.flags, *IN_MUMBAI, *flags)
        with Branch(server.url, database) as branch:
            yield branch
            branch.suspense_is_what_is_in_flight()
        server.stop()
        database.audit()
        assert '"level":"error"' not in server.log

    return served


@pytest.mark.timeout(400)
def test_after_a_restore_the_network_pays_nothing_twice_and_both_books_agree(
    serving, new_database, cluster
):
    network = cluster.sibling()
    sandbox = ("--sandbox", "--sandbox-database", network.url())
    settings = example_bank(rate="0%")
    settings["rails"]["neft"]["batch_every"] = 86_400

    def settle_everything(branch):
        def books_agree():
            for rail in RAILS:
                branch.sandbox_cycle(rail)
            branch.comes_to_rest()
            return not list(branch.transfers(in_flight=True)) and all(
                branch.posted(f"network_settlement:{rail}") == -network.value(PAID_OUT, rail)
                for rail in RAILS
            )

        eventually(books_agree, 90)

    def order_rent(branch):
        order = Order(tenant, "50100", 700, "INR", "imps", "HDFC0000001")
        return branch.add_schedule(order, "2024-01-02", if_short="retry", idempotency_key="rent")

    with serving(new_database, *sandbox) as branch:
        branch.open_bank(settings)
        asha, bela, tenant = branch.customer(10 * LAKH), branch.customer(), branch.customer()
    backup = new_database.copy()

    with serving(new_database, *sandbox) as branch:
        branch.pay_in(bela, 500)
        before = [
            branch.remit(asha, 100, idempotency_key="same"),
            branch.remit(asha, 200, to="returned", idempotency_key="comes back"),
            branch.remit(asha, 300, to="rejected", idempotency_key="rejected"),
            branch.remit(asha, 2 * LAKH, "rtgs", idempotency_key="other amount"),
            branch.remit(bela, 500, idempotency_key="no funds"),
        ]
        received = branch.sandbox_inward("imps", asha, 40)
        branch.change_account(bela, status="frozen")
        sent_back = branch.sandbox_inward("imps", bela, 60)
        rent = order_rent(branch)
        branch.ends("2024-01-01")
        branch.pay_in(tenant, 700)
        branch.ends("2024-01-02")
        settle_everything(branch)
    paid_once = network.query("SELECT id, amount FROM sandbox_rail_payments ORDER BY id")

    with serving(backup, *sandbox) as branch:
        after = [
            branch.remit(asha, 100, idempotency_key="same"),
            branch.remit(asha, 200, to="returned", idempotency_key="comes back"),
            branch.remit(asha, 300, to="rejected", idempotency_key="rejected"),
            branch.remit(asha, 2 * LAKH + 9, "rtgs", idempotency_key="other amount"),
        ]
        with pytest.raises(errors.InsufficientFunds):
            branch.remit(bela, 500, idempotency_key="no funds")
        assert order_rent(branch).id == rent.id
        branch.ends("2024-01-02")  # The rent is refused twice now, and is paid on the third day.
        branch.comes_to_rest()
        branch.pay_in(tenant, 700)
        branch.ends("2024-01-03")
        settle_everything(branch)

        assert [record.id for record in after] == [record.id for record in before[:4]]
        states = [branch.transfer(record.id).state for record in before]
        assert states == ["completed", "returned", "returned", "completed", "failed"]
        assert [
            branch.transfer(transfer.transfer_id).state for transfer in (received, sent_back)
        ] == [
            "completed",
            "returned",
        ]
        assert [branch.posted(account) for account in (asha, bela, tenant)] == [8 * LAKH - 69, 0, 0]
        assert [branch.posted(f"unapplied:{rail}") for rail in RAILS] == [-500, 0, 9]
        assert {before[3].id, before[4].id} <= {
            transfer.id for transfer in branch.transfers(unapplied=True)
        }
    assert network.query("SELECT id, amount FROM sandbox_rail_payments ORDER BY id") == paid_once


def test_the_sandbox_answers_a_second_copy_of_an_id_with_the_fate_of_the_first(new_branch):
    settings = example_bank()
    settings["rails"]["neft"]["batch_every"] = 86_400
    branch = new_branch(settings, "--sandbox")
    asha = branch.customer(1000)
    branch.sandbox_cycle("neft")

    # The network has settled this id, and the gateway has not said so since a restore.
    second = branch.remit(asha, 150, "neft", to="rejected")
    branch.database.query(
        "INSERT INTO sandbox_rail_payments (rail, id, amount, fate, receipts, cycle, settled_at) "
        "VALUES ('neft', $1, 100, 'credited', 1, 'earlier', now())",
        second.id,
    )
    eventually(lambda: branch.sandbox_cycle("neft") and branch.at_rest(second).cycle)

    done = branch.at_rest(second)
    assert (done.state, done.paid_amount, done.unapplied) == ("completed", 100, True)
    assert [branch.posted(name) for name in ("network_settlement:neft", "unapplied:neft")] == [
        -100,
        50,
    ]


def test_a_cancelled_transfer_that_the_network_had_paid_is_booked_and_shown(branch):
    """The backup has it as pending, so nothing says that it was collected afterwards."""
    asha, unapplied = branch.customer(1000), branch.posted("unapplied:neft")
    transfer = branch.cancel_transfer(branch.remit(asha, 500, "neft").id)

    assert branch.says(transfer, "credited") == "recorded"
    assert branch.at_rest(transfer).unapplied
    assert branch.settles(transfer) == "recorded"
    branch.comes_to_rest()
    assert (branch.posted(asha), branch.posted("unapplied:neft")) == (1000, unapplied - 500)
    [page] = branch.feed_pages(types=["transfer.unapplied"], prefix=asha)
    assert [item.data["id"] for item in page.data] == [transfer.id]


def test_a_settlement_for_another_amount_is_booked_and_so_is_its_return(branch):
    accounts = ("network_settlement:rtgs", "unapplied:rtgs")
    asha, (held, unapplied) = branch.customer(3 * LAKH), map(branch.posted, accounts)
    transfer = branch.sent(asha, 2 * LAKH, "rtgs")
    branch.says(transfer, "credited")

    assert branch.settles(transfer, amount=2 * LAKH - 10, returned=True) == "conflict"
    results = [branch.settles(transfer, amount=2 * LAKH + more) for more in (7, 7, 0)]
    assert results == ["recorded", "repeated", "conflict"]
    assert branch.at_rest(transfer).unapplied
    assert [*map(branch.posted, accounts)] == [held - 2 * LAKH - 7, unapplied - 7]

    branch.settles(transfer, amount=2 * LAKH + 7, returned=True)
    branch.comes_to_rest()
    assert [*map(branch.posted, (asha, *accounts))] == [3 * LAKH, held, unapplied]


def test_a_payment_that_is_credited_now_and_had_been_sent_back_is_booked_and_shown(branch):
    asha, unapplied = branch.customer(), branch.posted("unapplied:neft")
    [receipt] = branch.receive_payments("neft", [inward(asha, 70)])
    branch.comes_to_rest()
    back = f"{receipt.transfer_id}_return"
    branch.report_settlement("neft", "1", [{"id": back, "amount": 70}])
    branch.comes_to_rest()

    assert (branch.transfer(back).state, branch.transfer(back).unapplied) == ("failed", True)
    assert branch.posted("unapplied:neft") == unapplied - 70


def test_a_gross_rails_status_is_kept_as_its_settlement_until_its_transfer_is_known(branch):
    asha, unapplied = branch.customer(), branch.posted("unapplied:rtgs")
    [receipt] = branch.receive_payments("rtgs", [inward(asha, 70)])
    branch.comes_to_rest()
    back = f"{receipt.transfer_id}_return"

    [told] = branch.report_statuses("rtgs", [{"id": back, "status": "credited"}])
    branch.comes_to_rest()

    assert (told.result, branch.transfer(back).unapplied) == ("unknown", True)
    assert branch.posted("unapplied:rtgs") == unapplied - 70


def test_lists_and_the_gateway_go_by_age(branch):
    asha = branch.customer(1000)
    ids = [branch.remit(asha, 1).id for _ in range(8)]
    order = Order(asha, "50100", 1, "INR", "imps", "HDFC0000001")
    schedules = [branch.add_schedule(order, "2024-02-01").id for _ in range(8)]

    def paged(path):
        found, query = [], {"account": asha, "limit": 3}
        while query.get("after", True):
            page = branch.http.get(path, params=query).json()
            found += [line["id"] for line in page["data"]]
            query["after"] = page["next"]
        return found

    assert (paged("/v1/transfers"), paged("/v1/schedules")) == (ids[::-1], schedules[::-1])
    assert [
        payment.id for payment in branch.collect_payments("imps").payments if payment.payer == asha
    ] == ids
