"""What an operator booked by hand on the release's books is not booked again by the upgrade."""

from tests.features.payments.shop import BANK, RECEIVABLE, Shop, faults_in_records
from tests.support.bookkeeper import transfer
from tests.support.servers import Server, eventually

WAITING = """
SELECT history::text FROM provider_messages WHERE due_at IS NOT NULL
UNION ALL SELECT history::text FROM payments WHERE due_at IS NOT NULL
"""
HURRY = """
UPDATE provider_messages SET due_at = now(), waiting_since = now() - interval '10 minutes'
WHERE due_at IS NOT NULL;
UPDATE payments SET due_at = now(), waiting_since = now() - interval '10 minutes'
WHERE due_at IS NOT NULL
"""


def happens_unheard(shop, payment, incident, amount=None):
    body = {"payment_id": payment.id, "incident": incident, "amount": amount}
    assert shop.http.post("/v1/sandbox/incidents", json=body).status_code == 200
    shop.database.execute("DELETE FROM sandbox_events")


def test_news_that_was_booked_by_hand_waits_until_that_is_reversed(release, new_database, tmp_path):
    flags = (*new_database.flags, "--sandbox")
    with (
        release.server(tmp_path, *flags, "--role", "api") as old,  # So no webhook is delivered.
        Shop(old.url, new_database) as shop,
    ):
        sellers = [shop.open_account(f"seller:{name}", "liability", "INR").name for name in "abcd"]
        refunded, disputed, unmended = (shop.sell(seller, fee=0) for seller in sellers[:3])
        happens_unheard(shop, refunded, "refunded", 2000)
        happens_unheard(shop, disputed, "dispute_opened", 3000)
        happens_unheard(shop, unmended, "refunded", 4000)
        report = shop.sandbox_report(shop.settle_sandbox("INR").id)

        # This one expired at the provider, and was ruled to have moved.
        ruled = shop.sell(sellers[3], fee=0, capture="manual")
        happens_unheard(shop, ruled, "expired")
        new_database.query(
            "UPDATE payments SET step = 'capture', stuck_at = now() WHERE id = $1", ruled.id
        )
        ruled = shop.settle_payment(ruled.id, moved=True, reason="a guess")

    with release.server(tmp_path, *flags) as old, Shop(old.url, new_database) as shop:
        by_hand = [shop.reverse(ruled.entry_id, "the ruling was wrong").id]
        shop.set_source("psp", "provider", RECEIVABLE)
        (file := tmp_path / "report.csv").write_text(report)
        shop.wait_for_file(shop.add_file(file, "psp").id)
        shop.reconcile()
        cases = {case.amount: case for case in shop.cases()}
        for seller, amount in zip(sellers, (-2000, -3000), strict=False):
            shop.resolve_case(cases[amount].id, seller, "lost_webhook", "it is the seller's")
        by_hand += [entry.id for entry in shop.entries(kind="reconciliation.adjustment")]
        shop.post(transfer(BANK, RECEIVABLE, 10_000), reference=unmended.id)  # A settlement.

    with Server(tmp_path, *flags) as today, Shop(today.url, new_database) as shop:

        def each_is_named():
            new_database.execute(HURRY)
            causes = "".join(history for [history] in new_database.query(WAITING))
            return all(f"reverse {id}" in causes for id in by_hand)

        def has_dealt_with_the_run():
            new_database.execute(HURRY)
            return shop.payout_run(run.id).state != "paying"

        eventually(each_is_named, 60)
        eventually(lambda: shop.posted(sellers[2]) == 6000)
        assert [shop.posted(seller) for seller in sellers] == [8000, 7000, 6000, 0]
        run = shop.start_payout_run("seller", "INR")
        eventually(has_dealt_with_the_run, 60)
        assert [payout.account for payout in shop.payouts(run.id, state="paid")] == [sellers[2]]

        for id in by_hand:
            shop.reverse(id, "the provider's word is booked instead", force=True)
        new_database.execute(HURRY)
        shop.comes_to_rest()
        assert [shop.posted(seller) for seller in sellers] == [8000, 7000, 0, 0]
        assert shop.payment(ruled.id).undo_entry_id
        assert faults_in_records(new_database, today.data) == []
