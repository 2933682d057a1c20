"""Sellers' money is pending, then available, and then paid out."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from bahi.client import errors
from tests.features.payments.shop import BANK, CLEARING, Shop
from tests.support.bookkeeper import at_once, legs, unique
from tests.support.servers import eventually


@pytest.fixture
def prefix():
    return unique("sellers")


@pytest.fixture
def sellers(shop, prefix):
    return [shop.open_account(f"{prefix}:{letter}", "liability", "INR").name for letter in "abc"]


@pytest.fixture
def delay(shop):
    """Sales are pending for a week, or until this is called."""
    shop.set_provider("sandbox", "sandbox", available_after=7 * 86_400)
    yield lambda payment: shop.database.query(
        "UPDATE payments SET due_at = now() WHERE id = $1", payment.id
    )
    shop.set_provider("sandbox", "sandbox")


def pay_out(shop, prefix, **options):
    run = shop.wait_for_payout_run(shop.start_payout_run(prefix, "INR", **options).id)
    return run, {payout.account: payout for payout in shop.payouts(run.id)}


def test_a_sale_is_pending_until_its_delay_is_over_less_what_was_refunded(shop, prefix, sellers):
    seller, pending = sellers[0], f"pending:{sellers[0]}"
    shop.set_provider("sandbox", "sandbox", available_after=7 * 86_400)
    payment = shop.sell(seller)
    shop.set_provider("sandbox", "sandbox")
    shop.refund_payment(payment.id, 2000)
    assert (payment.available_at - payment.created_at).days == 7
    assert (shop.posted(pending), shop.posted(seller)) == (7200, 0)
    assert pay_out(shop, prefix)[1] == {}
    with pytest.raises(errors.InvalidRequest, match="not available yet"):
        pay_out(shop, f"pending:{prefix}")

    shop.database.query("UPDATE payments SET due_at = now() WHERE id = $1", payment.id)
    eventually(lambda: shop.posted(seller) == 7200)
    shop.refund_payment(payment.id, 1000)
    assert (shop.posted(pending), shop.posted(seller)) == (0, 6300)


def test_a_closed_seller_makes_no_sale_though_its_money_would_be_pending(shop, seller, delay):
    shop.change_account(seller, status="closed")
    payment = shop.becomes(shop.sell(seller), "failed")
    assert (payment.failure, payment.provider_id) == ("account_closed", None)


def test_a_release_that_its_seller_refuses_waits_and_says_why(shop, seller, delay):
    payment = shop.sell(seller)
    shop.change_account(seller, status="closed")
    shop.payment_gets_stuck(payment)
    with pytest.raises(errors.ConditionFailed, match=r"waits for the ledger.*account_closed"):
        shop.settle_payment(payment.id, moved=True, reason="it is stuck")
    shop.change_account(seller, status="open")
    delay(payment)
    eventually(lambda: shop.posted(seller) == 9000)


def test_a_refund_that_comes_to_light_after_the_release_is_the_seller_s(shop, seller, delay):
    payment = shop.sell(seller, method="pm_refund_pending")
    refund = shop.refund_payment(payment.id, 2000)
    shop.refund_gets_stuck(refund)
    shop.refund_becomes(shop.settle_refund(refund.id, moved=False, reason="no sign"), "failed")
    delay(payment)
    eventually(lambda: shop.posted(seller) == 9000)

    shop.sandbox_incident(payment.id, "refund_succeeded")
    shop.refund_becomes(refund, "succeeded")
    assert (shop.posted(f"pending:{seller}"), shop.posted(seller)) == (0, 7200)


def test_a_refund_that_is_sent_back_is_pending_again_until_the_release(shop, seller, delay):
    payment, pending = shop.sell(seller), f"pending:{seller}"
    whole = shop.refund_payment(payment.id)
    shop.sandbox_incident(payment.id, "refund_failed")
    shop.refund_becomes(whole, "failed")
    assert (shop.posted(pending), shop.posted(seller)) == (9000, 0)

    part = shop.refund_payment(payment.id, 2000)
    delay(payment)
    eventually(lambda: shop.posted(seller) == 7200)
    shop.sandbox_incident(payment.id, "refund_failed")
    shop.refund_becomes(part, "failed")
    assert (shop.posted(pending), shop.posted(seller)) == (0, 9000)


def test_a_run_pays_what_is_available_names_its_entries_and_carries_a_debt(shop, prefix, sellers):
    a, b, c = sellers
    sales = [shop.sell(a), shop.sell(a, 5000)]
    shop.reserve(a, shop.bank, 500)
    shop.pay(b, shop.bank, 2000)
    shop.sell(c, 1050)

    run, paid = pay_out(shop, prefix, minimum=100)
    assert (run.state, run.total) == ("sent", 12_500)
    assert {name: amount.amount for name, amount in paid.items()} == {a: 12_500}
    lines = shop.paid_entries(paid[a].id).lines
    assert [line.entry_id for line in lines] == [sale.entry_id for sale in sales]
    assert (shop.available(a), shop.posted(b), shop.posted(c)) == (0, -2000, 50)

    later = shop.sell(a, 1100)
    shop.sell(b)
    _, next_paid = pay_out(shop, prefix)
    assert {name: amount.amount for name, amount in next_paid.items()} == {a: 100, b: 7000, c: 50}
    lines = shop.paid_entries(next_paid[a].id).lines
    assert [line.entry_id for line in lines] == [paid[a].entry_id, later.entry_id]


def test_a_run_clears_when_the_bank_confirms_and_a_return_goes_to_its_seller(shop, prefix, sellers):
    a, b, c = sellers
    for seller in sellers:
        shop.sell(seller)
    before = shop.posted(CLEARING), shop.posted(BANK)

    def changes():
        return shop.posted(CLEARING) - before[0], shop.posted(BANK) - before[1]

    run, paid = pay_out(shop, prefix)
    assert changes() == (27_000, 0)
    assert shop.return_payout(paid[a].id, "no such bank account").state == "returned"
    with pytest.raises(errors.ConditionFailed, match="comes to 18000"):
        shop.confirm_payout_run(run.id, 27_000)
    assert shop.confirm_payout_run(run.id, 18_000).state == "cleared"
    assert changes() == (0, -18_000)

    shop.change_account(c, status="closed")
    at_once(
        [
            lambda seller=seller: shop.return_payout(paid[seller].id, "sent back")
            for seller in (b, c) * 3
        ]
    )
    eventually(lambda: len(list(shop.payouts(run.id, state="returned"))) == 3)
    assert (changes(), shop.posted(a), shop.posted(b), shop.posted(c)) == ((0, 0), 9000, 9000, 0)
    with pytest.raises(errors.AlreadyReversed):
        shop.return_payout(paid[b].id, "again")
    with pytest.raises(errors.ConditionFailed):
        shop.confirm_payout_run(run.id)


def test_runs_at_once_pay_a_seller_once_and_pass_over_a_frozen_one(shop, prefix, sellers):
    for seller in sellers:
        shop.sell(seller)
    shop.change_account(sellers[0], status="debits_frozen")
    runs = [run for run, _ in at_once([lambda: pay_out(shop, prefix)] * 4)]

    assert sorted(run.total for run in runs) == [0, 0, 0, 18_000]
    assert [shop.posted(seller) for seller in sellers] == [9000, 0, 0]
    [skipped] = shop.payouts(runs[0].id, state="skipped")
    assert (skipped.account, "frozen" in skipped.reason) == (sellers[0], True)
    assert sellers[0] not in "".join(shop.payouts_csv(runs[0].id))


def test_a_skipped_payout_cannot_be_redriven_into_clearing(shop, prefix, sellers):
    shop.sell(sellers[0])
    shop.change_account(sellers[0], status="debits_frozen")
    _, paid = pay_out(shop, prefix)
    shop.change_account(sellers[0], status="open")
    with pytest.raises(errors.InvalidRequest, match="the ledger's own step"):
        shop.redrive(f"bahi:{paid[sellers[0]].id}:pay", "it is thawed")
    assert shop.posted(sellers[0]) == 9000


def test_a_run_is_sent_though_a_paused_worker_counts_its_last_batch_late(shop, prefix, sellers):
    shop.sell(sellers[0])
    # The count is held back until just after the run's row has been read for its last step.
    shop.database.execute("""
        CREATE FUNCTION count_late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_WHEN = 'BEFORE' THEN NEW.paid = 0;
            ELSE UPDATE payout_runs SET paid = 1 WHERE id = NEW.id; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER held BEFORE UPDATE ON payout_runs FOR EACH ROW
            WHEN (NEW.total > OLD.total) EXECUTE FUNCTION count_late();
        CREATE TRIGGER late AFTER UPDATE ON payout_runs FOR EACH ROW
            WHEN (NEW.turn > OLD.turn AND NEW.total > 0 AND NEW.paid = 0)
            EXECUTE FUNCTION count_late()
    """)
    try:
        run, _ = pay_out(shop, prefix)
    finally:
        shop.database.execute("DROP FUNCTION count_late CASCADE")
    assert (run.state, run.paid, run.total) == ("sent", 1, 9000)


def test_a_plan_that_a_paused_worker_stores_late_is_not_returned(shop, prefix, sellers):
    a, b, _ = sellers
    shop.sell(a)
    run, paid = pay_out(shop, prefix)
    shop.database.query(
        "INSERT INTO payouts (id, run_id, account, amount, floor, opening, after_seq, closing, "
        "through_seq) VALUES ('pyo_late', $1, $2, 500, 0, 0, 0, 500, 1)",
        run.id,
        b,
    )
    shop.return_payout(paid[a].id, "no such bank account")
    eventually(lambda: shop.payout(paid[a].id).state == "returned")
    assert (shop.posted(a), shop.posted(b)) == (9000, 0)


def test_a_seller_s_key_sees_its_payout_and_cannot_say_that_it_came_back(shop, prefix, sellers):
    shop.sell(sellers[0])
    run, paid = pay_out(shop, prefix)
    own = shop.acting_as("service", prefixes=[sellers[0]])
    assert (own.payout(paid[sellers[0]].id).amount, list(own.payout_runs())) == (9000, [])
    with pytest.raises(errors.Forbidden):
        own.return_payout(paid[sellers[0]].id, "pay me again")
    with pytest.raises(errors.Forbidden):
        list(own.payouts(run.id))
    with pytest.raises(errors.Forbidden):
        own.start_payout_run(sellers[0], "INR")
    with pytest.raises(errors.Forbidden):
        shop.acting_as("service", prefixes=[prefix, CLEARING, BANK]).confirm_payout_run(run.id)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_ten_thousand_sellers_are_each_paid_once_though_the_run_is_killed(serve, new_database):
    server = serve(*new_database.flags, "--sandbox")
    shop = Shop(server.url, new_database, deadline_s=60)
    owed = {f"seller:{number}": 100 + number for number in range(10_000)}
    names, bank = list(owed), shop.open("bank", "asset", shared=True)
    for part in (names[:5000], names[5000:]):
        shop.open_accounts(
            [{"name": seller, "type": "liability", "currency": "INR"} for seller in part]
        )
        shop.post_batch(
            [{"postings": legs({bank: owed[seller], seller: -owed[seller]})} for seller in part]
        )

    def start(key):
        return shop.start_payout_run("seller", "INR", idempotency_key=key)

    # Each kill comes when a batch has been posted, and the run does not know it.
    # Other writes queue behind that one on the ledger's own advisory lock, so ask by the lock.
    recording = (
        "SELECT pid FROM pg_locks JOIN pg_database ON pg_database.oid = database "
        "WHERE datname = current_database() AND locktype = 'advisory' AND NOT granted "
        "AND (classid, objid::bigint, objsubid) = (0, $1, 1)"
    )
    new_database.execute(
        "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock_shared(NEW.amount::bigint); RETURN NEW; END';"
        "CREATE TRIGGER wait BEFORE UPDATE ON payouts FOR EACH ROW "
        "WHEN (NEW.amount IN (2100, 7100)) EXECUTE FUNCTION wait()"
    )
    with new_database.session() as gate, ThreadPoolExecutor(1) as thread:
        gate.execute("SELECT pg_advisory_lock(2100), pg_advisory_lock(7100)")
        asking = thread.submit(start, "friday")
        for amount in (2100, 7100):
            [[pid]] = eventually(partial(new_database.query, recording, amount), 200)
            server.stop(signal.SIGKILL)
            gate.query("SELECT pg_terminate_backend($1, 10000)", pid)
            gate.query("SELECT pg_advisory_unlock($1::bigint)", amount)
            server.start()
    first, rerun = asking.result(), start("again")

    assert start("friday").id == first.id
    assert [shop.wait_for_payout_run(run.id).paid for run in (first, rerun)] == [10_000, 0]
    assert {payout.account: payout.amount for payout in shop.payouts(first.id)} == owed
    assert sorted(-line.amount for line in shop.statement(CLEARING).lines) == sorted(owed.values())
    assert {row.closing for row in shop.trial_balance("seller").rows} == {0}
    new_database.audit()
