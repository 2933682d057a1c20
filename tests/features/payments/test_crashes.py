"""The server dies at each step of each saga, and the provider's books and ours still end equal."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.payments.shop import BANK, CLEARING, RECEIVABLE, Shop
from tests.support.bookkeeper import at_once
from tests.support.charts import EXAMPLES
from tests.support.servers import ADMIN_KEY, eventually, run_bahi

# While a row is at the step that its payment's reference names, no change to it is stored. So that
# step has acted, perhaps several times, and nothing says so when the server is killed.
FORGETTING = """
CREATE TABLE public.forgotten (id text PRIMARY KEY);
CREATE FUNCTION forget() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM payments WHERE order_reference = TG_TABLE_NAME || ' ' || OLD.step
            AND id = coalesce(to_jsonb(OLD) ->> 'payment_id', OLD.id)
    ) THEN
        RETURN NEW;
    END IF;
    INSERT INTO public.forgotten VALUES (coalesce(to_jsonb(OLD) ->> 'payment_id', OLD.id))
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER forget BEFORE UPDATE ON payments FOR EACH ROW
WHEN (NEW.step IS DISTINCT FROM OLD.step) EXECUTE FUNCTION forget();
CREATE TRIGGER forget BEFORE UPDATE ON refunds FOR EACH ROW
WHEN (NEW.step IS DISTINCT FROM OLD.step) EXECUTE FUNCTION forget();
"""

TAKEN = ["hold", "authorize", "capture", "book", "ripen", "release"]
REFUNDED = ["hold", "send", "book"]
# The method, the step, and what the provider must have moved in the end.
CRASHES = [
    *(
        (method, f"payments {step}", [10_000])
        for method in ("pm_ok", "pm_lost_reply")
        for step in TAKEN
    ),
    *(("pm_declined", f"payments {step}", []) for step in ("authorize", "void")),
    *(("pm_capture_fails", f"payments {step}", []) for step in ("capture", "cancel", "void")),
    *(
        (method, f"refunds {step}", [10_000, -10_000])
        for method in ("pm_ok", "pm_lost_reply")
        for step in REFUNDED
    ),
    ("pm_refund_fails", "refunds void", [10_000]),
    ("pm_refund_pending", "refunds check", [10_000, -10_000]),
    ("pm_ok", "refunds undo", [10_000, -10_000, 10_000]),
]


@pytest.fixture
def server(serve, new_database):
    return serve(*new_database.flags, "--sandbox")


@pytest.fixture
def shop(server, new_database):
    with Shop(server.url, new_database, deadline_s=120) as shop:
        yield shop
        shop.agrees_with_provider()
    new_database.audit()
    assert '"level":"error"' not in server.log


@pytest.mark.long
def test_a_crash_after_any_step_has_acted_and_before_that_is_stored(shop, server):
    shop.database.execute(FORGETTING)
    shop.set_provider("sandbox", "sandbox", available_after=1)

    def begin(method, step):
        payment = shop.sell(shop.open("seller"), method=method, reference=step)
        if step.startswith("refunds"):
            refund = shop.refund_payment(shop.becomes(payment, "captured").id)
        if step == "refunds check":
            shop.refund_becomes(refund, "pending")
            shop.sandbox_incident(payment.id, "refund_succeeded")
        if step == "refunds undo":
            shop.refund_becomes(refund, "succeeded")
            shop.sandbox_incident(payment.id, "refund_failed")
        return payment

    payments = at_once([lambda crash=crash: begin(*crash[:2]) for crash in CRASHES])
    eventually(
        lambda: shop.database.value("SELECT count(*) FROM public.forgotten") == len(CRASHES), 90
    )
    server.stop(signal.SIGKILL)
    shop.database.execute("DROP FUNCTION forget CASCADE")
    server.start()

    shop.comes_to_rest()
    for payment, (_, step, moved) in zip(payments, CRASHES, strict=True):
        assert (step, shop.at_provider(payment)) == (step, moved)
        assert shop.payment(payment.id).state == ("captured" if moved else "failed")
        assert (step, shop.available(payment.to)) == (step, sum(moved) * 9 // 10)
        assert shop.posted(f"pending:{payment.to}") == 0


@pytest.mark.long
def test_a_day_of_faults_and_kills_reconciles_with_the_sandbox_s_own_files(shop, server, tmp_path):
    methods = ["pm_ok", "pm_lost_reply", "pm_flaky", "pm_server_error"]
    methods += ["pm_declined", "pm_capture_fails", "pm_refund_fails"]
    sellers = [shop.open_account(f"seller:{n}", "liability", "INR").name for n in range(8)]

    def order(number):
        dice = random.Random(number)
        method, amount = dice.choice(methods), dice.randrange(20_000, 90_000)
        time.sleep(dice.random())
        payment = shop.sell(dice.choice(sellers), amount, method, capture="manual")
        if method == "pm_declined":
            return shop.becomes(payment, "failed")
        if number % 10 == 0:
            return shop.becomes(shop.cancel_payment(payment.id), "cancelled")
        shop.capture_payment(payment.id, amount - dice.choice([0, 5000]))
        payment = shop.becomes(payment, "failed" if method == "pm_capture_fails" else "captured")
        if payment.captured and number % 3 == 0:
            shop.refund_payment(payment.id, dice.randrange(1, 9000))
        return payment

    with ThreadPoolExecutor(12) as threads:
        orders = [threads.submit(order, number) for number in range(70)]
        for count in (15, 45):
            eventually(lambda count=count: sum(order.done() for order in orders) >= count, 120)
            server.stop(signal.SIGKILL)
            server.start()
    payments = [order.result() for order in orders]
    assert len(list(shop.payments())) == len(payments)

    shop.comes_to_rest()
    plain = [
        payment.id
        for payment in payments
        if payment.captured and payment.payment_method in methods[:4]
    ]
    for incident, id in zip(("dispute_won", "dispute_lost"), plain, strict=False):
        shop.sandbox_incident(id, "dispute_opened", 3000)
        shop.sandbox_incident(id, incident)
    shop.sandbox_incident(plain[2], "refunded", 700)
    shop.refund_becomes(shop.refund_payment(plain[3], 800), "succeeded")
    shop.sandbox_incident(plain[3], "refund_failed")
    shop.comes_to_rest()

    settlement = shop.settle_sandbox("INR")
    run = shop.wait_for_payout_run(shop.start_payout_run("seller", "INR").id)
    unpaid, returned, *_ = shop.payouts(run.id)
    shop.return_payout(unpaid.id, "no such account")
    shop.confirm_payout_run(run.id)
    shop.return_payout(returned.id, "the account is closed")
    eventually(lambda: shop.payout(returned.id).state == "returned")

    access = {"BAHI_URL": shop.url, "BAHI_API_KEY": ADMIN_KEY}
    assert run_bahi("apply", EXAMPLES / "sandbox/chart.toml", **access).returncode == 0
    shop.set_source("bank", "bank", BANK)
    shop.set_source("psp", "provider", RECEIVABLE, bank="bank", template="sandbox.settled")
    days = {
        record.created_at.date()
        for record in (run, shop.entry(shop.payout(returned.id).return_entry_id))
    }
    files = [
        shop.sandbox_bank_statement("INR", day) for day in {settlement.settled_at.date(), *days}
    ]
    for number, text in enumerate([shop.sandbox_report(settlement.id), *files]):
        (path := tmp_path / str(number)).write_text(text)
        assert shop.wait_for_file(shop.add_file(path).id).status == "done"
    shop.reconcile()

    assert list(shop.cases()) == []
    assert {item.state for item in shop.recon_items()} == {"matched", "settlement"}
    assert (shop.posted(RECEIVABLE), shop.posted(CLEARING)) == (0, 0)
    assert shop.posted("sandbox:provider_fees:INR") == settlement.fee
    assert shop.trace(plain[4])[0].stage == "arrived"
