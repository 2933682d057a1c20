"""A marketplace on the sandbox's provider, and the comparison of its books with the provider's."""

import json
from collections import Counter

from tests.support.bookkeeper import Bookkeeper
from tests.support.servers import eventually, run_bahi

RECEIVABLE, FEES, SUSPENSE = (f"sandbox:{name}:INR" for name in ("receivable", "fees", "suspense"))
CLEARING, BANK = "sandbox:payouts:INR", "sandbox:bank:INR"

_AT_WORK = """
SELECT id FROM payments WHERE due_at < now() + interval '10 minutes'
UNION ALL SELECT id FROM refunds WHERE due_at IS NOT NULL
UNION ALL SELECT id FROM provider_messages WHERE due_at IS NOT NULL
"""


def faults_in_records(database, folder):
    """What `bahi verify` finds wrong between payments' or payouts' records and their entries."""
    verified = run_bahi("verify", "--json", "--data", folder, "--database", database.url())
    findings = json.loads(verified.stdout)["findings"]
    checks = ("payments", "refunds", "disputes", "payouts", "payout_runs", "managed")
    return [found["detail"] for found in findings if found["check"] in checks]


class Shop(Bookkeeper):
    def __init__(self, url, database, sandbox=None, **options):
        """`sandbox` is the server's --sandbox-database, if it has one."""
        super().__init__(url, **options)
        self.database = database
        self.sandbox = sandbox or database

    def sell(self, seller, amount=10_000, method="pm_ok", fee=1000, **options):
        return self.create_payment(amount, "INR", seller, method, fee=fee, **options)

    def becomes(self, payment, state):
        eventually(lambda: self.payment(payment.id).state == state, 60)
        return self.payment(payment.id)

    def refund_becomes(self, refund, state):
        eventually(lambda: self.payment_refund(refund.id).state == state, 60)
        return self.payment_refund(refund.id)

    def comes_to_rest(self):
        def is_at_work():
            undelivered = self.sandbox.query("SELECT FROM sandbox_events")
            return undelivered or self.database.query(_AT_WORK)

        eventually(lambda: not is_at_work(), 120)

    def hears_the_provider(self):
        """Wait until the schedule has read all that the provider has done, and that is booked."""
        now = self.database.value("SELECT now()")
        is_read = "SELECT FROM provider_positions WHERE started_at > $1 AND sweep_subject IS NULL"

        def has_read():
            self.database.query(
                "UPDATE provider_positions SET started_at = started_at - interval '1 minute' "
                "WHERE started_at BETWEEN now() - interval '1 minute' AND $1",
                now,
            )
            return self.database.query(is_read, now)

        eventually(has_read, 60)
        self.comes_to_rest()

    def has_waited_ten_minutes(self, table, id):
        self.database.query(
            f"UPDATE {table} SET waiting_since = now() - interval '10 minutes', due_at = now() "
            "WHERE id = $1",
            id,
        )

    def payment_gets_stuck(self, payment):
        def is_stuck():
            self.has_waited_ten_minutes("payments", payment.id)
            return self.payment(payment.id).stuck_at

        eventually(is_stuck)

    def refund_gets_stuck(self, refund):
        def is_stuck():
            self.has_waited_ten_minutes("refunds", refund.id)
            return self.payment_refund(refund.id).stuck_at

        eventually(is_stuck)

    def at_provider(self, payment):
        """What the provider has taken from the card, and given back to it."""
        sql = "SELECT gross FROM sandbox_transactions WHERE payment_id = $1 ORDER BY id"
        return [gross for [gross] in self.sandbox.query(sql, payment.id)]

    def agrees_with_provider(self):
        """Payment by payment, and each was made there once at most."""
        self.comes_to_rest()
        theirs, ours = Counter(), Counter()
        for id, gross in self.sandbox.query(
            "SELECT payment_id, gross FROM sandbox_transactions WHERE currency = 'INR'"
        ):
            theirs[id] += gross
        for line in self.statement(RECEIVABLE).lines:
            if id := (line.metadata or {}).get("payment_id"):
                ours[id] += line.amount
        assert ours == theirs

        intents = self.sandbox.query(
            "SELECT payment_id, document ->> 'status' FROM sandbox_intents"
        )
        assert len(dict(intents)) == len(intents)
        authorised = {payment.id: payment.amount for payment in self.payments(state="authorized")}
        assert {id for id, status in intents if status == "requires_capture"} == set(authorised)
        held = self.balance(RECEIVABLE)
        assert (held.pending_debits, held.pending_credits) == (sum(authorised.values()), 0)
