"""The ledger goes back to a backup, the provider does not, and every key is sent again."""

import json
from contextlib import contextmanager

import pytest

from bahi.client import errors
from bahi.client.payouts import SentPayout
from tests.features.payments.shop import CLEARING, SUSPENSE, Shop, faults_in_records
from tests.support.servers import ADMIN_KEY, Server, eventually, run_bahi

pytestmark = [pytest.mark.long, pytest.mark.one_shard]


@pytest.fixture
def provider(cluster):
    """The sandbox's own database, which no restore touches."""
    return cluster.sibling()


@pytest.fixture
def serving(provider, tmp_path_factory):
    @contextmanager
    def serving(database, *more):
        flags = [*database.flags, "--sandbox", "--sandbox-database", provider.url(), *more]
        with Server(tmp_path_factory.mktemp("server"), *flags) as server:
            with Shop(server.url, database, provider) as shop:
                yield shop
            logged = [line for line in server.log.splitlines() if '"level":"error"' in line]
            assert [line for line in logged if "halted" not in line] == []  # A test's constraint.
        database.audit()

    return serving


def nothing_passes(*_):
    pass


def the_keys_are_forgotten(provider, _):
    provider.execute("DELETE FROM sandbox_keys")


def the_events_are_forgotten(provider, backup):
    """The backup is 40 days old, so the provider has neither the keys nor the events after it."""
    provider.execute("DELETE FROM sandbox_keys; DELETE FROM sandbox_event_log")
    backup.execute("UPDATE provider_positions SET read_to = read_to - interval '40 days'")


def the_day_s_requests(shop, old, held):
    """What the producers send after the backup, and again after the restore."""
    sale = shop.sell("seller:a", idempotency_key="sale")
    manual = shop.sell("seller:a", capture="manual", idempotency_key="manual")
    return [
        sale,
        manual,
        shop.capture_payment(manual.id, 4000, fee=100, idempotency_key="capture"),
        shop.cancel_payment(held.id, idempotency_key="cancel"),
        shop.sell("seller:a", method="pm_insufficient_funds", idempotency_key="declined"),
        shop.refund_payment(old.id, 2000, fee=0, idempotency_key="part"),
        shop.refund_payment(old.id, idempotency_key="rest"),
        shop.refund_payment(sale.id, 1000, idempotency_key="of the sale"),
    ]


@pytest.mark.parametrize(
    "meanwhile",
    [
        nothing_passes,
        pytest.param(the_keys_are_forgotten, marks=pytest.mark.long),
        pytest.param(the_events_are_forgotten, marks=pytest.mark.long),
    ],
)
def test_keys_that_are_resent_charge_and_refund_once(serving, new_database, provider, meanwhile):
    with serving(new_database) as shop:
        for name in ("seller:a", "seller:b"):
            shop.open_account(name, "liability", "INR")
        old, held = shop.sell("seller:a"), shop.sell("seller:a", capture="manual")
        # The backup has this one in the middle of its saga, before the provider has heard of it.
        new_database.execute(
            "ALTER TABLE payments ADD CONSTRAINT halted CHECK (step <> 'authorize') NOT VALID"
        )
        halted = shop.sell("seller:b", idempotency_key="halted")
    new_database.execute("ALTER TABLE payments DROP CONSTRAINT halted")
    backup = new_database.copy()

    with serving(new_database) as shop:
        first = the_day_s_requests(shop, old, held)
        shop.becomes(halted, "captured")
        shop.sandbox_incident(first[0].id, "dispute_opened", 3000)
        shop.sandbox_incident(halted.id, "refunded", 500)
        forgotten = shop.sell("seller:b", 700, fee=0, idempotency_key="never resent")
        keyless = shop.sell("seller:a", 800, fee=80, idempotency_key="lost")
        shop.comes_to_rest()
        owed = shop.posted("seller:a"), shop.posted("seller:b")
    movements = provider.value("SELECT count(*) FROM sandbox_transactions")
    meanwhile(provider, backup)

    with serving(backup) as shop:
        with pytest.raises(errors.IdempotencyConflict):
            shop.sell("seller:a", 10_001, idempotency_key="sale")
        with pytest.raises(errors.IdempotencyConflict):
            shop.refund_payment(old.id, 2001, idempotency_key="part")
        if meanwhile is not nothing_passes:  # Otherwise the requests race the events.
            shop.hears_the_provider()
        again = the_day_s_requests(shop, old, held)
        assert [(each.id, each.amount) for each in again] == [
            (each.id, each.amount) for each in first
        ]
        assert again[4].decline_code == "insufficient_funds"
        shop.hears_the_provider()
        assert shop.adopt_payment(keyless.id, "seller:a", fee=80).state == "captured"
        assert shop.sell("seller:a", 800, fee=80, idempotency_key="lost").id == keyless.id
        assert (shop.posted("seller:a"), shop.posted("seller:b") + 700) == owed
        assert [each.id for each in shop.payment(old.id).refunds] in (
            [first[5].id, first[6].id],
            [first[6].id, first[5].id],
        )

        [lost] = shop.unrecorded_payments()
        assert (lost.id, lost.state, lost.amount) == (forgotten.id, "captured", 700)
        # Its money has moved, so it is booked even though the account would now refuse a sale.
        shop.change_account("seller:b", status="credits_frozen")
        assert shop.sell("seller:b", 700, fee=0, idempotency_key="never resent").in_suspense
        assert list(shop.unrecorded_payments()) == []
        assert provider.value("SELECT count(*) FROM sandbox_transactions") == movements
        shop.agrees_with_provider()

        by_age = [old, held, halted, first[0], first[1], first[4], keyless, forgotten]
        paged = shop._list(dict, "/v1/payments", {"limit": 2})
        assert [payment["id"] for payment in paged] == [each.id for each in reversed(by_age)]


def test_a_repeated_run_is_checked_against_the_bank_s_file_and_held_to_it(
    serving, new_database, tmp_path
):
    with serving(new_database) as shop:
        a, b, c = (shop.open_account(f"seller:{name}", "liability", "INR").name for name in "abc")
        disputed, _ = shop.sell(a), shop.sell(b)
    backup = new_database.copy()
    with serving(new_database) as shop:
        previewed = list(shop.preview_payout_run("seller", "INR", idempotency_key="friday"))
        run = shop.start_payout_run("seller", "INR", idempotency_key="friday")
        run, paid = shop.wait_for_payout_run(run.id), list(shop.payouts(run.id))
        assert [(each.id, each.run_id, each.amount) for each in previewed] == [
            (each.id, run.id, 9000) for each in paid
        ]
        (file := tmp_path / "friday.csv").write_text("".join(shop.payouts_csv(run.id)))
        shop.sandbox_incident(disputed.id, "dispute_opened")

    with serving(backup) as shop:
        shop.sell(c)
        eventually(lambda: shop.posted(a) == -1000)
        shop.change_account(b, status="debits_frozen")
        access = {"BAHI_URL": shop.url, "BAHI_API_KEY": ADMIN_KEY}
        friday = ["seller", "INR", "--key", "friday", "--sent", file, "--json"]
        compared = run_bahi("payouts", "preview", *friday, **access)
        assert compared.returncode == 1
        assert json.loads(compared.stdout) == [
            {"account": a, "sent": 9000, "would_pay": None},
            {"account": c, "sent": None, "would_pay": 9000},
        ]
        sent = [SentPayout(each.account, each.amount, each.id) for each in paid]
        with pytest.raises(errors.InvalidRequest, match="another run"):
            shop.start_payout_run("seller", "INR", sent=sent, idempotency_key="saturday")
        with pytest.raises(errors.InvalidRequest, match="no seller"):
            shop.start_payout_run("seller", "INR", sent=[SentPayout(CLEARING, 1)])
        with pytest.raises(errors.Forbidden, match="force"):
            shop.acting_as("service").start_payout_run("seller", "INR", sent=sent)

        with pytest.raises(errors.InvalidRequest, match=f"{b}, which is debits_frozen: unfreeze"):
            shop.start_payout_run("seller", "INR", sent=sent, idempotency_key="friday")

        shop.change_account(b, status="open")
        repeated = json.loads(run_bahi("payouts", "run", *friday, **access).stdout)
        assert (repeated["id"], repeated["total"]) == (run.id, 18_000)
        assert "".join(shop.payouts_csv(run.id)).splitlines() == file.read_text().splitlines()
        assert [shop.posted(name) for name in (a, b, c)] == [-10_000, 0, 9000]
        assert shop.start_payout_run("seller", "INR", idempotency_key="friday").id == run.id
        with pytest.raises(errors.IdempotencyConflict):
            shop.start_payout_run("seller", "INR", sent=sent[:1], idempotency_key="friday")
        assert shop.confirm_payout_run(run.id, 18_000).state == "cleared"


def test_a_run_that_went_on_by_itself_is_held_to_the_bank_s_file(serving, new_database, tmp_path):
    with serving(new_database) as shop:
        sellers = [shop.open_account(f"seller:{name}", "liability", "INR").name for name in "abcde"]
        more, less, unsent, same, missed = sellers
        for seller in (more, less, unsent, same):
            shop.sell(seller)
        run = shop.start_payout_run("seller", "INR", idempotency_key="friday")
        assert shop.wait_for_payout_run(run.id).total == 36_000

        file = {more: 12_000, less: 4000, same: 9000, missed: 500}
        sent = [SentPayout(*line) for line in file.items()]
        shop.change_account(unsent, status="frozen")
        waiting = shop.start_payout_run("seller", "INR", sent=sent, idempotency_key="friday")
        assert waiting.state == "paying"
        eventually(lambda: f"{unsent} is frozen" in shop.payout_run(run.id).history[-1].note)
        shop.change_account(unsent, status="open")

        held = shop.wait_for_payout_run(run.id)
        assert (held.state, held.paid, held.skipped, held.total) == ("sent", 4, 1, 25_500)
        paid = {payout.account: payout for payout in shop.payouts(run.id, state="paid")}
        assert {name: payout.amount for name, payout in paid.items()} == file
        assert [shop.posted(seller) for seller in sellers] == [-3000, 5000, 9000, 0, -500]
        shop.return_payout(paid[more].id, "no such bank account")
        assert shop.confirm_payout_run(run.id, 13_500).state == "cleared"
        assert (shop.posted(more), shop.posted(CLEARING), shop.posted(SUSPENSE)) == (9000, 0, 0)

        confirmed = shop.start_payout_run("seller", "INR", idempotency_key="saturday")
        shop.confirm_payout_run(shop.wait_for_payout_run(confirmed.id).id)
        with pytest.raises(errors.IdempotencyConflict, match="has been confirmed"):
            shop.start_payout_run("seller", "INR", sent=sent, idempotency_key="saturday")
        assert faults_in_records(new_database, tmp_path) == []


def test_a_run_that_is_repeated_in_its_place_lets_no_refused_refund_through(serving, new_database):
    def the_day(shop, sent=()):
        run = shop.start_payout_run("seller", "INR", sent=sent, idempotency_key="friday")
        shop.wait_for_payout_run(run.id)
        with pytest.raises(errors.InsufficientFunds):
            shop.refund_payment(old.id, 3000, idempotency_key="refused")
        shop.sell("seller:a", idempotency_key="sale")
        shop.refund_payment(old.id, 3000, idempotency_key="retried")

    with serving(new_database) as shop:
        shop.open_account("seller:a", "liability", "INR", no_overdraft=True)
        old = shop.sell("seller:a")
    backup = new_database.copy()
    with serving(new_database) as shop:
        the_day(shop)
    with serving(backup) as shop:
        the_day(shop, [SentPayout("seller:a", 9000)])
        shop.comes_to_rest()
        assert (shop.at_provider(old), shop.posted("seller:a")) == ([10_000, -3000], 6300)


def test_what_looks_like_the_release_s_lost_work_waits_for_an_operator(
    release, serve, new_database, tmp_path
):
    @contextmanager
    def released(*flags):
        with (
            release.server(tmp_path, *new_database.flags, "--sandbox", *flags) as server,
            Shop(server.url, new_database) as shop,
        ):
            yield shop

    def sell(key, amount=5000):
        return shop.sell("seller:a", amount, idempotency_key=key)

    def refund(payment, amount, key):
        return shop.refund_payment(payment.id, amount, idempotency_key=key)

    def looks_like(lost):
        return pytest.raises(errors.IdempotencyConflict, match=f"payments adopt {lost.id}")

    with released("--role", "api") as shop:  # So nothing delivers a webhook.
        shop.open_account("seller:a", "liability", "INR")
        disputed, old = shop.sell("seller:a"), shop.sell("seller:a", 5000, idempotency_key="old")
        whole = sell("whole", 3000)
        incident = {"payment_id": disputed.id, "incident": "dispute_opened"}
        assert shop.http.post("/v1/sandbox/incidents", json=incident).status_code == 200
    new_database.execute("DELETE FROM sandbox_events")
    backup = new_database.copy()
    with released("--role", "api") as shop:
        one, two, theirs = sell("one"), sell("two"), sell("theirs", 7000)
        part, emptied = refund(old, 2000, "part"), refund(whole, None, "all")
        history = sell("history", 9000)
    # This one is as another ledger's would be, from long before the backup.
    new_database.query(
        "UPDATE payments SET created_at = now() - interval '1 day' WHERE id = $1", history.id
    )
    backup.query("UPDATE payments SET created_at = now() - interval '2 days' WHERE id = $1", old.id)

    # The database that went on plays the provider, since it has the sandbox's books.
    server = serve(*backup.flags, "--sandbox", "--sandbox-database", new_database.url())
    access = {"BAHI_URL": server.url, "BAHI_API_KEY": ADMIN_KEY}
    with Shop(server.url, backup, new_database) as shop:
        shop.hears_the_provider()
        assert {lost.id for lost in shop.unrecorded_payments()} == {one.id, two.id, theirs.id}
        assert sell("old").id == old.id

        with looks_like(one):
            sell("one")
        adopt = ("payments", "adopt", one.id, "seller:a", "--fee", "10.00", "--original-key", "one")
        assert run_bahi(*adopt, **access).returncode == 0
        assert sell("one").id == one.id
        assert shop.adopt_payment(two.id, "seller:a", fee=1000).state == "captured"
        with looks_like(two):
            sell("two")
        with pytest.raises(errors.InvalidRequest, match="key of another"):
            shop.adopt_payment(two.id, original_key="one")
        shop.adopt_payment(two.id, original_key="two")
        assert sell("two").id == two.id

        with looks_like(part):
            refund(old, 2000, "part")
        assert refund(old, None, "the rest").amount == 3000
        shop.adopt_payment(part.id, original_key="part")
        assert refund(old, 2000, "part").id == part.id
        with looks_like(emptied):
            refund(whole, None, "new")
        dismiss = ("payments", "dismiss", emptied.id, "--reason", "its key is lost", "--json")
        assert run_bahi(*dismiss, **access).returncode == 0
        with pytest.raises(errors.ExceedsOriginal):
            refund(whole, None, "new")

        with looks_like(theirs):
            sell("ours", 7000)
        colleague, service = shop.acting_as("admin"), shop.acting_as("service")
        shop.set_policy(["entries"])
        with pytest.raises(errors.Forbidden, match="alone"):
            shop.adopt_payment(theirs.id, "seller:a")
        shop.set_policy(["entries", "rulings"])
        with pytest.raises(errors.AwaitingApproval) as adoption:
            shop.adopt_payment(theirs.id, "seller:a")
        colleague.reject(adoption.value.proposal_id, "it is not ours")
        with pytest.raises(errors.AwaitingApproval) as waiting:
            shop.dismiss_payment(theirs.id, "it is another ledger's")
        proposal = shop.proposal(waiting.value.proposal_id)
        colleague.approve(proposal.id, proposal.hash)
        eventually(lambda: not list(shop.unrecorded_payments()))
        ours = service.create_payment(7000, "INR", "seller:a", "pm_ok", idempotency_key="ours")
        assert shop.at_provider(ours) == shop.at_provider(theirs) == [7000]
        assert ours.id != theirs.id
        assert {"payment.adopted", "payment.dismissed"} <= {done.action for done in shop.actions()}

        shop.comes_to_rest()
        assert shop.posted("seller:a") == 9000 - 10_000 + 2 * 4000 + 7000
        assert new_database.value("SELECT count(*) FROM sandbox_intents") == 8
    backup.audit()


def test_lost_webhooks_are_dropped_and_their_events_still_listed(serving, new_database, provider):
    with serving(new_database, "--role", "api") as shop:  # So nothing delivers them.
        lost, kept = (shop.sell(shop.open("seller")) for _ in range(2))
        shop.sandbox_incident(lost.id, "webhooks_lost")
    for table, payments in (
        ("sandbox_events", {kept.id}),
        ("sandbox_event_log", {lost.id, kept.id}),
    ):
        told = [
            json.loads(body)["data"]["object"]
            for [body] in provider.query(f"SELECT body FROM {table}")
        ]
        assert {intent["metadata"]["bahi_payment_id"] for intent in told} == payments
