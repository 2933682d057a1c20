"""Reports that come from the totals of groups: exact at once, and no more work for more accounts.

The server only serves the API. The tests fold, and so decide how far the totals have come.
"""

import asyncio
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from bahi.client import Leg
from bahi.domain.accounts import is_under
from bahi.ledger.totals import fold
from bahi.storage.postgres.connections import INDEX_WALKS, Pool
from tests.features.audit.damage import findings
from tests.support.bookkeeper import Bookkeeper, transfer
from tests.support.databases import SERVING
from tests.support.servers import eventually

pytestmark = pytest.mark.long

MARCH = datetime(2026, 3, 1, tzinfo=UTC)
SMALL_BLOCKS = "ALTER TABLE totals_editions ALTER blocks SET DEFAULT '{4, 16, 64, 256, 1024}'"
UNSETTLED = """
    SELECT FROM head WHERE NOT EXISTS (SELECT FROM totals_editions)
    UNION ALL
    SELECT FROM head, totals_editions WHERE folded < seq OR is_retired OR NOT has_base
"""


def take_steps(database, steps=None):
    """Fold every shard by some steps, or by default to its head."""

    async def fold_shard(shard):
        url, schema = database.url(SERVING), f"bahi_{shard}"
        pool = Pool(url, schema, size=1, deadline_s=60, settings=INDEX_WALKS)
        for _ in range(steps) if steps else count():
            if not await pool.fetch(UNSETTLED):
                break
            async with pool.session() as connection, connection.transaction():
                await fold.step(connection, shard, ZoneInfo("Asia/Kolkata"))
        await pool.close()

    for shard in range(database.shards):
        asyncio.run(fold_shard(shard))


class Story:
    """Does things at random, and works out from its own notes what each report must say."""

    # The row `a` sorts before `a-1` and `a1`, though its accounts such as `a:b` sort after them.
    SEGMENTS = ("a", "a-1", "a1", "a10", "b")

    def __init__(self, books, dice):
        self.books, self.dice = books, dice
        self.accounts = {}  # The type and currency of each, and when it was known.
        self.postings, self.holds, self.moments = [], [], []
        self.reader, self.reach = books, None

    def read_with_a_key_for(self, *prefixes):
        self.reader, self.reach = self.books.acting_as("reader", prefixes=list(prefixes)), prefixes

    def open(self, number):
        for _ in range(number):
            name = ":".join(self.dice.choices(self.SEGMENTS, k=self.dice.choice([1, 2, 2, 3, 3])))
            if name not in self.accounts:
                type = self.dice.choice(["asset", "liability", "liability"])
                currency = "USD" if len(self.accounts) % 3 == 0 else "INR"
                self.books.open_account(name, type, currency, shared=self.dice.random() < 0.2)
                self.accounts[name] = (type, currency, len(self.moments))
        self.moments.append(self.books.now())

    def instant(self):
        """Many fall within one hour, and others in every larger period."""
        minutes = self.dice.choice([10, 10, 600, 20_000, 2_000_000])
        return MARCH - timedelta(minutes=self.dice.randrange(minutes))

    def legs(self):
        currency = self.dice.choice(["INR", "INR", "USD"])
        names = [name for name, terms in self.accounts.items() if terms[1] == currency]
        payer, payee = self.dice.sample(names, 2)
        amount = self.dice.choice([self.dice.randrange(1, 1000), 10**30])
        return [Leg(payer, amount, currency), Leg(payee, -amount, currency)]

    def post(self, number):
        items = [{"postings": self.legs(), "effective_at": self.instant()} for _ in range(number)]
        self.books.post_batch(items)
        self.postings += [
            (leg, item["effective_at"], len(self.moments))
            for item in items
            for leg in item["postings"]
        ]
        legs = self.legs()
        self.holds.append((self.books.hold(legs).id, legs))
        if len(self.holds) > 2:
            self.books.void(self.holds.pop(0)[0])
        # An entry across shards is known from its home's commit, before its other parts arrive.
        legs, at = self.legs(), self.instant()
        self.postings += [(leg, at, len(self.moments)) for leg in legs]
        self.moments.append(self.books.post(legs, effective_at=at).created_at)

    def ask(self, times):
        for _ in range(times):
            known = self.dice.choice([None, self.dice.randrange(len(self.moments))])
            start, as_of = sorted([self.instant(), self.instant()])
            start, as_of = self.dice.choice([(None, None), (None, as_of), (start, as_of)])
            prefix = self.dice.choice([None, None, "a", "a1", "b", "a:a", "a1:b"])
            self.check_trial_balance(prefix, self.dice.randint(1, 3), start, as_of, known)
            self.check_totals(prefix, as_of, known)
            self.check_tree(prefix)

    def chosen(self, prefix, known):
        return {
            name: (type, currency)
            for name, (type, currency, since) in self.accounts.items()
            if (known is None or since <= known) and (not prefix or is_under(name, prefix))
            if not self.reach or any(is_under(name, reached) for reached in self.reach)
        }

    def lines(self, accounts, as_of, known):
        return [
            (leg, at)
            for leg, at, since in self.postings
            if leg.account in accounts and at <= (as_of or at) and (known is None or since <= known)
        ]

    def check_trial_balance(self, prefix, depth, start, as_of, known):
        accounts = self.chosen(prefix, known)
        row_of = {
            name: (currency, ":".join(name.split(":")[:depth]), type)
            for name, (type, currency) in accounts.items()
        }
        rows = {row: Counter() for row in sorted(row_of.values())}
        totals = {currency: Counter() for currency, _, _ in rows}
        for leg, at in self.lines(accounts, as_of, known):
            for sums in (rows[row_of[leg.account]], totals[leg.currency]):
                if start and at < start:
                    sums["opening"] += leg.amount
                else:
                    sums["debits" if leg.amount > 0 else "credits"] += abs(leg.amount)

        def figures(sums, type="asset"):
            opening = sums["opening"] if type == "asset" else -sums["opening"]
            return opening, sums["debits"], sums["credits"]

        period = {"start": start, "as_of": as_of, "known_at": self.time_of(known)}
        trial = self.reader.trial_balance(prefix, depth, limit=self.dice.choice([3, 9]), **period)
        assert [
            (row.currency, row.prefix, row.type, row.opening, row.debits, row.credits)
            for row in trial.rows
        ] == [(*row, *figures(sums, row[2])) for row, sums in rows.items()]
        assert [
            (total.currency, total.opening, total.debits, total.credits) for total in trial.totals
        ] == [(currency, *figures(sums)) for currency, sums in totals.items()]

    def check_totals(self, prefix, as_of, known):
        accounts = self.chosen(prefix, known)
        found = self.reader.totals(prefix, as_of=as_of, known_at=self.time_of(known))
        counts = Counter(currency for _, currency in accounts.values())
        assert {total.currency: total.accounts for total in found} == counts
        for total in found:
            own = {name for name, terms in accounts.items() if terms[1] == total.currency}
            net = sum(leg.amount for leg, _ in self.lines(own, as_of, known))
            has_assets = any(accounts[name][0] == "asset" for name in own)
            assert total.posted == (net if has_assets else -net)
            if as_of is None and known is None:
                held = [leg.amount for _, legs in self.holds for leg in legs if leg.account in own]
                assert total.pending_debits == sum(amount for amount in held if amount > 0)
                assert total.pending_credits == -sum(amount for amount in held if amount < 0)

    def check_tree(self, prefix):
        depth = prefix.count(":") + 2 if prefix else 1
        expected = defaultdict(lambda: [0, 0])
        for name, (type, currency) in self.chosen(prefix, None).items():
            if name != prefix:
                stem = ":".join(name.split(":")[:depth])
                net = sum(leg.amount for leg, _ in self.lines({name}, None, None))
                expected[stem, stem == name, type, currency][0] += 1
                expected[stem, stem == name, type, currency][1] += net if type == "asset" else -net
        page = self.reader.http.get("/v1/reports/tree", params={"prefix": prefix} if prefix else {})
        assert expected == {
            (branch["name"], branch["is_account"], total["type"], total["currency"]): [
                total["accounts"],
                int(total["posted"]),
            ]
            for branch in page.json()["data"]
            for total in branch["totals"]
        }

    def time_of(self, known):
        return None if known is None else self.moments[known]


def test_every_report_is_the_sum_of_the_entries_however_far_the_totals_have_come(
    serve, new_database, monkeypatch
):
    monkeypatch.setattr(fold, "MAX_PREFIXES", 3)
    monkeypatch.setattr(fold, "_ROWS_AT_ONCE", 37)
    new_database.execute_on_each_shard(SMALL_BLOCKS)
    server = serve(*new_database.flags, "--role", "api")
    story = Story(Bookkeeper(server.url), random.Random(1))

    def editions():
        return {id for [id] in new_database.on_each_shard("SELECT id FROM totals_editions")}

    def apply_chart(*names):
        patterns = [{"name": name, "type": "asset", "currency": "INR"} for name in names]
        story.books.apply_chart({"accounts": patterns, "templates": []})

    story.open(25)
    story.post(30)
    story.ask(3)  # There are no totals yet.
    for steps in (1, 2, None, 1, None):
        story.open(12)
        story.post(30)
        story.post(5)
        take_steps(new_database, steps)
        story.ask(7)

    apply_chart("unused:deep:{x}")
    take_steps(new_database)
    assert editions() == {1}
    # These prefixes have accounts that are already counted in other groups.
    apply_chart("a:a:{x}:y", "a1:b:{x}:y")
    for steps in (2, None):
        story.post(10)
        take_steps(new_database, steps)
        assert 2 in editions()
        assert steps is None or 1 in editions()
        story.ask(10)
    for step in (25_000, 7):
        assert findings(new_database, server.data, step=step) == []

    # Only the last of these prefixes has no totals.
    for prefixes in (["a:a", "a1"], ["a", "a:a"], ["a1:b", "b:b"]):
        story.read_with_a_key_for(*prefixes)
        story.ask(5)


@pytest.mark.one_shard
def test_totals_forget_what_a_restore_has_lost(serve, new_database):
    """The server runs on, and other entries take the places of the lost ones."""
    new_database.execute_on_each_shard(SMALL_BLOCKS)
    server = serve(*new_database.flags, "--role", "api")
    story = Story(Bookkeeper(server.url, deadline_s=60), random.Random(2))
    story.open(20)
    story.post(30)
    take_steps(new_database)
    story.post(5)
    backup = new_database.copy_while_served()

    story.books.post_batch([{"postings": story.legs(), "effective_at": MARCH} for _ in range(20)])
    take_steps(new_database)
    story.books.trial_balance()
    new_database.replace_with(backup)

    story.post(30)
    story.ask(3)
    take_steps(new_database)
    story.ask(3)
    assert findings(new_database, server.data) == []


@pytest.mark.one_shard
@pytest.mark.parametrize("pattern", ["seller:{}", "customer{}"])
def test_a_report_reads_few_rows_however_many_accounts_there_are(
    serve, new_database, monkeypatch, pattern
):
    """All the entries are in one hour. With `customer1`, the accounts share no first segment."""
    monkeypatch.setattr(fold, "MAX_PREFIXES", 3)
    new_database.execute_on_each_shard(SMALL_BLOCKS)
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    books.open_account("bank", "asset", "INR")

    def rows_read():
        """A session reports what it has read when it ends."""
        others = "FROM pg_stat_activity WHERE datname = current_database() AND usename = $1"
        ended = new_database.query(f"SELECT pid, pg_terminate_backend(pid) {others}", SERVING)
        pids = [pid for pid, _ in ended]
        eventually(
            lambda: not new_database.query(f"SELECT {others} AND pid = ANY ($2)", SERVING, pids)
        )
        return new_database.value("""
            SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables
            WHERE relname ~ '^(accounts|postings|reservations|group_totals)'
        """)

    def work_at(first, last):
        names = [pattern.format(number) for number in range(first, last)]
        books.open_accounts(
            [{"name": name, "type": "liability", "currency": "INR"} for name in names]
        )
        books.post_batch(
            [
                {
                    "postings": transfer("bank", name, 5),
                    "effective_at": MARCH + timedelta(seconds=n),
                }
                for n, name in enumerate(names, first)
            ]
        )
        known_at = books.now()
        books.pay("bank", names[0], 1)
        take_steps(new_database)
        new_database.execute("ANALYZE")
        before = rows_read()
        as_of = MARCH + timedelta(seconds=last - 100)
        for path, query in [
            ("trial-balance", {}),
            ("trial-balance", {"as_of": as_of.isoformat()}),
            ("trial-balance", {"known_at": known_at.isoformat()}),
            ("trial-balance", {"depth": 2}),
            ("tree", {}),
        ]:
            # The server may not have noticed yet that its sessions were ended.
            ask = partial(books.http.get, f"/v1/reports/{path}", params={**query, "limit": 10})
            eventually(lambda ask=ask: ask().is_success)
        assert books.totals()[0].accounts == last + 1
        return rows_read() - before

    small, large = work_at(0, 300), work_at(300, 3000)
    # The journal is ten times as long too, so a read passes through more levels of cells.
    assert 0 < large < min(3 * small, 1000)
