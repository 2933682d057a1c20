"""A ledger in small partitions, with a bit of everything in its past, and many questions for it."""

import json
import random
from datetime import UTC, datetime, timedelta

from bahi.client import Leg
from bahi.client.errors import InsufficientFunds
from bahi.client.imports import controls_of
from tests.support.bookkeeper import Bookkeeper, transfer
from tests.support.charts import example_chart
from tests.support.servers import eventually, run_bahi

JANUARY = datetime(2026, 1, 1, tzinfo=UTC)
SHOPS = [f"shop:{n}" for n in range(4)]
ACCOUNTS = ["cash", "fees", *SHOPS]
HUGE = 10**36 - 1

_PARTITION = """
DO $$
DECLARE
    parent text;
    child text;
BEGIN
    LOCK entries, postings, reservations;
    DROP TABLE entries_000000000000001, postings_000000000000001, reservations_000000000000001;
    DELETE FROM ranges;
    FOR low IN 1..{size} * {count} + 1 BY {size} LOOP
        INSERT INTO ranges
        VALUES (low, CASE WHEN low > {size} * {count} THEN 1e7 ELSE low + {size} - 1 END);
        FOREACH parent IN ARRAY '{{entries, postings, reservations}}'::text[] LOOP
            child := parent || '_' || lpad(low::text, 15, '0');
            EXECUTE format(
                'CREATE TABLE %I PARTITION OF %I FOR VALUES FROM (%s) TO (%s)',
                child, parent, low, (SELECT max(last_seq) + 1 FROM ranges));
            EXECUTE format('ALTER TABLE %I OWNER TO bahi_owner', child);
        END LOOP;
    END LOOP;
END $$
"""


def use_small_partitions(database, size, count):
    """Begin each shard with `count` partitions of `size` records, so that they can be pruned.

    The ledger must have no entry yet. Later records go in one large partition.
    """
    database.execute_on_each_shard(_PARTITION.format(size=size, count=count))


def wait_for_followers(database):
    """Wait until pruning needs nothing but a full partition and a seal."""
    behind = """
        SELECT FROM followers, head WHERE name NOT LIKE 'relay:%' AND followers.seq < head.seq
        UNION ALL
        SELECT FROM outbox WHERE shard >= 0
          AND seq > coalesce((SELECT seq FROM followers WHERE name = 'relay:' || shard), 0)
    """
    eventually(lambda: not database.on_each_shard(behind), seconds=120)


def day(number):
    return JANUARY + timedelta(days=number)


class OldBooks(Bookkeeper):
    """Each shard begins with `count` partitions of `size` records. The rest go in a large one."""

    def __init__(self, server, database, size, count):
        super().__init__(server.url)
        self.server, self.database = server, database
        self.flags = ["--data", server.data, *database.flags[:4]]
        self.vault = server.data / "vault"
        self.entries_made, self.moments = [], []
        use_small_partitions(database, size, count)
        self.open_account("cash", "asset", "INR", shard="0")
        self.open_account("fees", "revenue", "INR", shared=True)
        for number, shop in enumerate(SHOPS, 1):
            self.open_account(shop, "liability", "INR", shard=str(number % database.shards))

    def sale(self, dice, days):
        amount = dice.randrange(10, 1000)
        shop, payer = dice.sample(SHOPS, 2)
        payer = dice.choice([payer, "cash", "cash"])
        return {
            "postings": [
                Leg(payer, amount, "INR"),
                Leg(shop, 3 - amount, "INR"),
                Leg("fees", -3, "INR"),
            ],
            "effective_at": day(dice.choice(days)),
            "idempotency_key": f"sale-{dice.getrandbits(40)}",
            "kind": dice.choice(["card", "upi", None]),
            "reference": f"order-{dice.randrange(40)}",
            "metadata": {"till": dice.choice(["a", "b", 1.5, None, {"x": [1]}])},
        }

    def sell(self, dice, count, days):
        sales = [self.sale(dice, days) for _ in range(count)]
        self.entries_made += [booked.id for booked in self.post_batch(sales)]
        self.moments.append(datetime.now(UTC))
        return sales

    def make_history(self, dice):
        """With things left unfinished, for a test to take up once they are pruned."""
        self.apply_chart(example_chart("wallet"))
        self.declare_metadata_key("till")
        self.open_account("wallet:ann")
        self.pay("cash", "wallet:ann", 5000, effective_at=day(0))
        ride = {"customer": "ann", "driver": "raj", "estimate": 900}
        self.ride = self.book_event("ride.started", {"ride": "r1", **ride})
        try:
            self.pay("wallet:ann", "cash", 5000, idempotency_key="too-much")
        except InsufficientFunds:
            self.redrive("too-much", "it really moved", force=True)
        self.pay("cash", "wallet:ann", 5000)
        self.open_account("loan", "asset", "INR")
        self.opening = {
            "account": "loan",
            "amount": 60,
            "currency": "INR",
            "as_of": day(0).isoformat(),
        }
        window = [self.opening]
        self.apply_window(
            self.declare_import("balances", "old", [controls_of(window)]).id, 1, window
        )
        self.reverse(
            self.book_event("wallet.topped_up", {"customer": "bo", "amount": 70}).id, "Bounced"
        )
        self.book_event("wallet.topped_up", {"customer": "bo", "amount": 90})
        self.held = self.reserve("shop:0", "shop:1", 700, expires_at=None)
        self.to_reverse, self.to_refund = (self.pay("shop:2", "shop:3", n) for n in (40, 50))
        self.refunded = self.refund(self.to_refund.id, amount=20)
        self.sales = self.sell(dice, 30, range(5))
        self.post(transfer("cash", "shop:0", HUGE), effective_at=day(2))
        for round in range(1, 5):
            hold = self.reserve(*dice.sample(SHOPS, 2), 300)
            paid = self.pay(*dice.sample(SHOPS, 2), 80, effective_at=day(round))
            self.sell(dice, 75, [*range(5 * round, 5 * round + 5), 1])
            self.entries_made += [
                hold.id,
                self.adjust_hold(hold.id, amount=200).id,
                (self.capture(hold.id, amount=150) if round % 2 else self.void(hold.id)).id,
                (self.reverse(paid.id, "Sent twice") if round % 2 else self.refund(paid.id)).id,
            ]
            if round % 2:
                self.seal()
        self.moments.append(datetime.now(UTC))

    def questions(self, dice):
        """Paths with queries, which between them take every way into the past."""

        def some(**choices):
            chosen = {name.rstrip("_"): dice.choice(values) for name, values in choices.items()}
            return {name: str(value) for name, value in chosen.items() if value is not None}

        days = [day(n).isoformat() for n in (0, 1, 2, 4, 7, 12, 18, 23, 40)]
        made = [self.entry(id).created_at for id in dice.sample(self.entries_made, 4)]
        known = [moment.isoformat() for moment in self.moments + made]
        early, late, order = [None, *days[:4]], [None, *days[4:]], ["asc", "desc"]
        moment = {"as_of": [None, *days], "known_at": [None, None, *known]}
        period = {"from_": early, "to": late, "known_at": [None, *known]}
        asked = [(f"/v1/entries/{id}", {}) for id in dice.sample(self.entries_made, 8)]
        asked += [
            (f"/v1/entries/{entry.id}", {}) for entry in (self.held, self.ride, self.to_refund)
        ]
        for account in ACCOUNTS:
            path = f"/v1/accounts/{account}"
            first, then = sorted(dice.sample(known, 2))
            asked += [
                *((f"{path}/balance", some(**moment)) for _ in range(4)),
                *((f"{path}/postings", some(**period, order=[item], limit=[70])) for item in order),
                (f"{path}/restatement", some(as_of=days, first_known_at=[first], known_at=[then])),
                (f"{path}/holds", {}),
                ("/v1/entries", some(account=[account], order=order, kind=["upi"], limit=[25])),
            ]
        for _ in range(3):
            asked += [
                ("/v1/balances", some(accounts=[",".join(ACCOUNTS)], **moment)),
                ("/v1/reports/totals", some(prefix=[None, "shop"], **moment)),
                ("/v1/reports/trial-balance", some(**period, prefix=[None, "shop"], limit=[3])),
                ("/v1/reports/trial-balance", some(**period, depth=[2], format=["csv"])),
                ("/v1/entries", some(reference=["order-1", "order-7"], order=order, limit=[4])),
                ("/v1/entries", some(from_=early, to=days[3:5], kind=["card"], order=order)),
                (
                    "/v1/entries",
                    some(recorded_from=known[:2], recorded_to=known[2:5], kind=["upi"]),
                ),
                (
                    "/v1/entries",
                    some(idempotency_key=[sale["idempotency_key"] for sale in self.sales]),
                ),
            ]
        # An entry that spans shards is known from its home's commit, before its parts arrive.
        for id in self.entries_made[:30:6]:
            at, shop = self.entry(id).created_at.isoformat(), dice.choice(SHOPS)
            asked += [
                ("/v1/balances", {"accounts": ",".join(ACCOUNTS), "known_at": at}),
                (f"/v1/accounts/{shop}/postings", {"known_at": at}),
                (f"/v1/accounts/{shop}/restatement", {"as_of": days[2], "first_known_at": at}),
                ("/v1/entries", {"account": shop, "recorded_to": at}),
            ]
        for value in ("a", "1.5", '{"x":[1]}'):
            asked += [("/v1/entries", {"metadata_key": "till", "metadata_value": value})]
        return [
            *asked,
            *(("/v1/entries", {"type": type}) for type in ("hold", "amendment", "reversal")),
            ("/v1/entries", {"template": "ride.started"}),
            ("/v1/entries", {"forced": "true"}),
            ("/v1/entries", {"linked_to": self.to_refund.id}),
            ("/v1/entries", {"idempotency_key": "too-much"}),
            ("/v1/entries", {"idempotency_key": "never-used"}),
            ("/v1/accounts/fees/postings", {"format": "csv"}),
            ("/v1/refusals", {}),
            ("/v1/actions", {"to": known[3], "limit": "150"}),
            ("/v1/actions", {"text": "sent TWICE", "action": "reversal"}),
        ]

    def seal(self):
        assert run_bahi("seal", *self.flags).returncode == 0

    def catch_up(self):
        wait_for_followers(self.database)

    def try_to_prune(self, *more):
        return run_bahi("archive", "prune", "--hot-days", 0, "--json", *self.flags, *more)

    def prune(self):
        self.catch_up()
        done = self.try_to_prune()
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def pruned(self):
        return [through for [through] in self.database.on_each_shard("SELECT through FROM pruned")]


def answers(books, questions):
    """Every page of each, without its cursors, which hold the moment of asking."""
    found = []
    for path, query in questions:
        pages, after = [], {}
        while True:
            response = books.http.get(path, params=query | after)
            assert response.status_code == 200, (path, query, response.text)
            pages.append(page := response.text if "format" in query else response.json())
            if "format" in query or not (cursor := page.pop("next", None)):
                break
            after = {"after": cursor}
        found.append((path, query, pages))
    return found


def dice(seed=7):
    return random.Random(seed)
