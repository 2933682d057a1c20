"""The server dies at each step of each transfer, and in each chunk of an end-of-day run."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

import pytest

from bahi.client.transfers import Order
from bahi.features.banking.end_of_day.state import ACCOUNTS_AT_ONCE
from tests.features.banking.branch import LAKH, MUMBAI, at, days, example_bank, kill_and_restart
from tests.support.bookkeeper import at_once, transfer
from tests.support.servers import eventually

# A transfer's reference names a column, and the step that would fill it in is never stored. So
# that step has acted, perhaps several times, and nothing says so when the server is killed.
FORGETTING_STEPS = """
CREATE TABLE public.forgotten (id text PRIMARY KEY);
CREATE FUNCTION forget() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
BEGIN
    IF to_jsonb(NEW) -> OLD.reference IS NOT DISTINCT FROM to_jsonb(OLD) -> OLD.reference THEN
        RETURN NEW;
    END IF;
    INSERT INTO public.forgotten VALUES (OLD.id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER forget BEFORE UPDATE ON transfers FOR EACH ROW EXECUTE FUNCTION forget();
"""

# The same for each chunk of an end-of-day run, until the test has killed the server.
FORGETTING_CHUNKS = """
CREATE TABLE public.forgotten (place text PRIMARY KEY, was_killed boolean DEFAULT false);
CREATE FUNCTION forget() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
DECLARE
    here text := concat_ws(' ', OLD.step, OLD.shard, OLD.passed, OLD.made);
BEGIN
    INSERT INTO public.forgotten VALUES (here) ON CONFLICT DO NOTHING;
    RETURN CASE WHEN (SELECT was_killed FROM public.forgotten WHERE place = here) THEN NEW END;
END $$;
CREATE TRIGGER forget BEFORE UPDATE ON nights FOR EACH ROW
WHEN (NEW.turn > OLD.turn AND NEW.tries <= 1 AND OLD.claimed_until > now())
EXECUTE FUNCTION forget();
"""


@pytest.mark.long
def test_a_crash_at_each_step_of_each_transfer_debits_and_credits_nobody_twice(new_branch):
    branch = new_branch(deadline_s=120)
    branch.database.execute(FORGETTING_STEPS)
    payee, frozen = branch.customer(), branch.customer()
    branch.change_account(frozen, status="frozen")

    def within(column, amount=100):
        return branch.send_transfer(Order(payer, payee, amount, "INR", reference=column))

    def outward(column, *reports):
        sent = branch.sent(payer, 100, reference=column) if reports else None
        for report in reports:
            report(sent)
        return sent or branch.remit(payer, 100, reference=column)

    def inward(column, to):
        payment = {"id": f"{to} {column}", "from": "7", "to": to, "amount": 100, "bank": "SBIN01"}
        branch.receive_payments("neft", [payment | {"reference": column}])

    payer = branch.customer(10_000)
    rejects, returns = (
        partial(branch.says, status="rejected"),
        partial(branch.settles, returned=True),
    )
    crashes = [
        partial(within, "entry_id"),
        partial(within, "refusal", 1_000_000),
        partial(outward, "entry_id"),
        partial(outward, "refund_id", rejects),
        partial(outward, "settlement_id", branch.settles),
        partial(outward, "settlement_id", returns),
        partial(outward, "return_id", returns),
        partial(inward, "entry_id", payee),
        partial(inward, "due_at", payee),
        partial(inward, "refusal", frozen),
        partial(inward, "entry_id", frozen),
    ]
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(at_once, crashes)
        forgotten = "SELECT count(*) FROM public.forgotten"
        eventually(lambda: branch.database.value(forgotten) == len(crashes), 90)
        kill_and_restart(branch, "DROP FUNCTION forget CASCADE")
        asking.result()
    branch.suspense_is_what_is_in_flight()

    assert (branch.posted(payer), branch.posted(payee), branch.posted(frozen)) == (9700, 300, 0)
    assert [branch.posted(f"outward_suspense:{rail}") for rail in ("imps", "neft")] == [100, 200]
    assert [branch.posted(f"network_settlement:{rail}") for rail in ("imps", "neft")] == [-100, 400]
    assert branch.posted("unapplied:neft") == 0


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_crash_in_each_chunk_of_a_days_end_pays_and_charges_nobody_twice(new_branch):
    fee = {"charges": {"fee_income": 7}, "every": "quarter"}
    branch = new_branch(example_bank("2024-03-30", fee=fee), deadline_s=120)
    customers = [f"deposit:{n}" for n in range(ACCOUNTS_AT_ONCE + 50)]
    branch.open_accounts([{"name": name} for name in customers])

    def pay_in_to_all(day):
        postings = [transfer("cash", name, 1_000_000) for name in customers]
        branch.post_batch([{"postings": posting, "effective_at": at(day)} for posting in postings])

    pay_in_to_all("2024-03-30")
    branch.ends("2024-03-30")
    pay_in_to_all("2024-03-30")
    branch.add_schedule(Order("deposit:0", "deposit:1", 5000, "INR"), "2024-04-01")
    branch.add_schedule(transfer("deposit:1", "deposit:0", 5000), "2024-04-01")
    branch.database.execute(FORGETTING_CHUNKS)
    killed_in, ended = set(), threading.Event()

    def post_meanwhile():
        while not ended.wait(0.1):
            branch.pay(*random.sample(customers[2:4], 2), 1)

    def next_crash():
        unkilled = branch.database.query("SELECT place FROM public.forgotten WHERE NOT was_killed")
        return unkilled or branch.end_of_day("2024-03-31").step == "done"

    with ThreadPoolExecutor(1) as thread:
        posting = thread.submit(post_meanwhile)
        branch.end_days("2024-03-31")
        try:
            while (places := eventually(next_crash, 120)) is not True:
                killed_in |= {place.split()[0] for [place] in places}
                kill_and_restart(
                    branch,
                    "UPDATE public.forgotten SET was_killed = true;"
                    "UPDATE nights SET claimed_until = NULL",
                )
        finally:
            ended.set()
        posting.result()

    run = branch.ends("2024-03-31")
    totals, count, each = run.products["savings"], len(customers), 2_000_000 + 400 - 7
    steps = "cut accrue summarise pay charge schedule issue check announce"
    assert killed_in == set(steps.split())
    assert (totals.interest_accrued, totals.interest_paid) == (300 * count, 400 * count)
    assert (totals.fees, totals.statements, run.schedules_made) == (7 * count, count, 2)
    balances = branch.trial_balance("deposit", depth=2, as_of="2024-04-01").rows
    assert [balance.closing for balance in balances] == [each] * count
    assert (branch.posted("interest_expense"), branch.posted("interest_payable")) == (
        400 * count,
        0,
    )
    assert len(list(branch.statement("deposit:0").lines)) == 6


@pytest.mark.long
@pytest.mark.timeout(400)
def test_a_sandbox_day_of_faults_and_kills_reconciles_with_the_networks_statements(
    new_branch, tmp_path
):
    settings = example_bank()
    for rail in settings["rails"].values():
        rail["enquire_after"] = 1
    settings["rails"]["neft"]["batch_every"] = 2
    branch = new_branch(settings, "--sandbox", deadline_s=120)
    first_day = datetime.now(MUMBAI).date()
    customers = [branch.customer(100 * LAKH) for _ in range(6)]
    rails, fates = list(settings["rails"]), ["50100", "rejected", "returned", "unanswered", "lost"]

    def order(number):
        dice = random.Random(number)
        amount = 2 * LAKH + dice.randrange(1000)
        return branch.remit(dice.choice(customers), amount, rails[number % 3], fates[number % 5])

    for rail in rails:
        branch.sandbox_inward(rail, customers[0], 900)
        branch.sandbox_inward(rail, "deposit:typo", 800)
    with ThreadPoolExecutor(4) as threads:
        orders = [threads.submit(order, number) for number in range(60)]
        for count in (15, 40):
            eventually(lambda count=count: sum(order.done() for order in orders) >= count, 120)
            kill_and_restart(branch, "SELECT")
    transfers = [order.result() for order in orders]

    def is_over():
        return not any(
            transfer.state in ("created", "pending", "sent") for transfer in branch.transfers()
        )

    eventually(is_over, 120)
    for rail in rails:
        branch.sandbox_cycle(rail)
    eventually(
        lambda: not branch.database.query("SELECT FROM sandbox_rail_payments WHERE to_tell > 0")
    )
    branch.suspense_is_what_is_in_flight()

    for rail in rails:
        account = f"network_settlement:{rail}"
        branch.set_source(rail, "bank", account, outside_account=f"SANDBOX-{rail}")
        for day in days(first_day, datetime.now(MUMBAI).date()):
            (path := tmp_path / f"{rail}-{day}").write_text(
                branch.sandbox_rail_statement(rail, day)
            )
            assert branch.wait_for_file(branch.add_file(path).id).status == "done"
    branch.reconcile()

    assert list(branch.cases()) == []
    assert {item.state for item in branch.recon_items()} == {"matched"}
    assert [rail.in_flight for rail in branch.rails()] == [0, 0, 0]
    came_back = {
        transfer.id for transfer in transfers if transfer.payee in ("rejected", "returned")
    }
    assert {
        transfer.id
        for transfer in branch.transfers(state="returned")
        if transfer.direction == "outward"
    } == came_back
    gone = sum(transfer.amount for transfer in transfers if transfer.id not in came_back)
    charges = sum(sum(transfer.charges.values()) for transfer in transfers)
    assert sum(map(branch.posted, customers)) == 600 * LAKH + 2700 - gone - charges
    assert branch.database.value("SELECT max(receipts) FROM sandbox_rail_payments") == 1
