"""Calling off a transfer, which either gives the money back or leaves it to the network."""

from functools import partial

import pytest

from bahi.client import errors
from tests.features.banking.branch import IN_MUMBAI, Branch, inward
from tests.support.bookkeeper import at_once, codes
from tests.support.servers import eventually

pytestmark = pytest.mark.long


def test_a_cancelled_transfer_is_refunded_once_with_its_charges(branch, bahi):
    asha, income = branch.customer(1000), branch.posted("fee_income")
    transfer = branch.remit(asha, 500, "neft")
    own_key = branch.acting_as("service", prefixes=[asha])
    copies = at_once([partial(own_key.cancel_transfer, transfer.id)] * 4)

    assert (
        {copy.cancelled_at for copy in copies} == {branch.at_rest(transfer).cancelled_at} != {None}
    )
    assert "returned" in bahi("transfers", "cancel", transfer.id)
    assert (branch.posted(asha), branch.posted("fee_income")) == (1000, income)


def test_of_a_cancel_and_a_collection_on_two_servers_only_one_wins(branch, serve, database):
    asha = branch.customer(1000)
    transfers = [branch.remit(asha, 10) for _ in range(24)]
    with Branch(serve(*database.flags, *IN_MUMBAI, "--role", "api").url, database) as other:
        cancels = [partial(branch.cancel_transfer, transfer.id) for transfer in transfers]
        collect = partial(other.collect_payments, "imps", limit=1)
        outcomes = at_once([call for cancel in cancels for call in (collect, cancel)])
    collected = {payment.id for due in outcomes[::2] for payment in due.payments}

    assert codes(outcomes[1::2]) == [
        "already_sent" if transfer.id in collected else "ok" for transfer in transfers
    ]
    assert branch.collect_payments("imps").payments == []
    branch.comes_to_rest()
    assert branch.posted(asha) == 1000 - 10 * len(collected)


def test_a_transfer_that_is_cancelled_before_its_debit_is_noted_is_never_handed_out(branch):
    asha = branch.customer(100)
    transfer = branch.remit(asha, 100)
    # As a worker leaves it that dies after the debit.
    branch.database.query(
        "UPDATE transfers SET entry_id = NULL, departed_at = NULL, hand_out_at = NULL "
        "WHERE id = $1",
        transfer.id,
    )
    assert branch.transfer(transfer.id).state == "created"
    branch.cancel_transfer(transfer.id)

    assert (branch.at_rest(transfer).state, branch.posted(asha)) == ("returned", 100)
    assert branch.collect_payments("imps").payments == []


def test_what_a_gateway_has_ever_collected_is_neither_cancelled_nor_rejected_by_another(branch):
    asha, teller = branch.customer(100), branch.acting_as("service")
    transfer = branch.sent(asha, 100)
    branch.database.query("UPDATE transfers SET hand_out_at = now() WHERE id = $1", transfer.id)
    branch.collect_payments("imps")
    assert branch.says(transfer, "not_received") == "recorded"

    with pytest.raises(errors.AlreadySent):
        branch.cancel_transfer(transfer.id)
    rejection = [{"id": transfer.id, "status": "rejected"}]
    assert teller.report_statuses("imps", rejection)[0].result == "conflict"
    assert (branch.at_rest(transfer).state, branch.posted(asha)) == ("sent", 0)

    teller.collect_payments("imps")
    assert branch.says(transfer, "rejected") == "recorded"  # Any of the rail's gateways may.
    eventually(lambda: branch.posted(asha) == 100)


def test_only_a_customers_own_order_to_another_bank_can_be_cancelled(branch):
    asha, bela = branch.customer(100), branch.customer()
    pending, within = branch.remit(asha, 10), branch.move(asha, bela, 10)
    [receipt] = branch.receive_payments("rtgs", [inward("deposit:typo", 5)])
    branch.comes_to_rest()
    attempts = [
        (branch.acting_as("reader"), pending.id, "forbidden"),
        (branch.acting_as("service", prefixes=[bela]), pending.id, "forbidden"),
        (branch, within.id, "already_sent"),
        (branch, receipt.transfer_id, "invalid_request"),
        (branch, f"{receipt.transfer_id}_return", "invalid_request"),
    ]

    outcomes = at_once([partial(who.cancel_transfer, id) for who, id, _ in attempts])
    assert codes(outcomes) == [code for _, _, code in attempts]
    assert branch.transfer(pending.id).state == "pending"
