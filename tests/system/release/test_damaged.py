"""The release let anyone act on a saga's entries. `verify` finds that, until it is mended."""

import json

import pytest

from bahi.client import errors
from tests.features.banking.branch import IN_MUMBAI, Branch, example_bank
from tests.features.payments.shop import Shop
from tests.support.bookkeeper import unique
from tests.support.servers import Server, eventually, reason, run_bahi


def damage(shop, branch):
    """Do each thing that paid or took money twice. Return the entries that were made by hand."""
    paid_twice, debited_twice, never_charged = (shop.open(stem) for stem in ("payee:a", "b", "c"))
    shop.sell(paid_twice, 10_000, fee=0)
    run = shop.wait_for_payout_run(shop.start_payout_run("payee", "INR").id)
    by_hand = [shop.refund(next(shop.payouts(run.id)).entry_id)]
    shop.wait_for_payout_run(shop.start_payout_run("payee", "INR").id)

    refunded = shop.sell(debited_twice)
    by_hand.append(shop.reverse(refunded.entry_id, "the customer asked"))
    shop.refund_payment(refunded.id)

    cancelled = shop.sell(never_charged, capture="manual")
    by_hand.append(shop.capture(cancelled.hold_id))
    shop.cancel_payment(cancelled.id)

    # No damage: the payment went on to be captured, and counted this capture as its own.
    captured = shop.sell(shop.open("d"), capture="manual")
    shop.capture(captured.hold_id)
    shop.capture_payment(captured.id)

    # This one is still authorised, and is captured once the books are mended.
    waiting = shop.sell(shop.open("e"), capture="manual")
    by_hand.append(shop.capture(waiting.hold_id))

    saver = branch.customer(10_000, on="2024-01-01")
    branch.ends("2024-01-02")
    interest = {"account": saver.removeprefix("deposit:"), "amount": 2}
    by_hand.append(branch.book_event("interest.paid", interest, id=unique()))
    return by_hand, (paid_twice, debited_twice, never_charged, waiting.to), waiting


def test_verify_finds_damaged_books_and_a_reversal_mends_each_fault(release, cluster, tmp_path):
    database = cluster.sibling(shards=3)
    flags = (*database.flags, *IN_MUMBAI, "--sandbox")
    with release.server(tmp_path, *flags) as old:
        branch = Branch(old.url, database).open_bank(example_bank())
        by_hand, sellers, waiting = damage(Shop(old.url, database), branch)
    here = ("--data", old.data, "--database", database.url())
    assert "start `bahi serve` on them once" in reason("verify", *here)

    def faults():
        findings = json.loads(run_bahi("verify", "--json", *here).stdout)["findings"]
        return sorted(found["check"] for found in findings if found["level"] == "fault")

    with Server(tmp_path, *flags) as today, Shop(today.url, database) as shop:
        assert faults() == ["interest", "managed", "managed", *["payments"] * 3, "payouts"]
        eventually(lambda: not shop.checks().sound)
        with pytest.raises(errors.ManagedEntry):
            shop.pay("interest_payable", "cash", 1)

        for entry in by_hand:
            shop.reverse(entry.id, "made by hand on a managed entry", force=True)
        shop.becomes(shop.capture_payment(waiting.id), "captured")

        assert faults() == []
        assert [shop.posted(seller) for seller in sellers] == [-10_000, 0, 0, 9000]
        eventually(lambda: shop.checks().sound, 60)
