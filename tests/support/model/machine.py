"""Random days of bookkeeping, done both in a ledger and in the naive model. They must agree."""

import itertools
from collections import Counter
from datetime import timedelta
from zoneinfo import ZoneInfo

from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from bahi.client.errors import BahiError
from tests.support.bookkeeper import transfer, unique
from tests.support.model.auditor import Auditor, check_balances, check_entry
from tests.support.model.clerk import PAST, Clerk, chart
from tests.support.model.journal import CREDIT, DEBIT, Entry
from tests.support.model.ledger import Model
from tests.support.servers import eventually

STATUSES = ["debits_frozen", "credits_frozen", "frozen", "closed"]
TICK = timedelta(microseconds=1)


def attempt(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except BahiError as error:
        return error


def send(books, request):
    """Send what could be an item of a batch by its own route."""
    fields = dict(request)
    if "refused_key" in fields:
        return attempt(books.redrive, **fields)
    if operation := fields.pop("operation", None):
        method = {"post": "capture", "adjust": "adjust_hold"}.get(operation, operation)
        return attempt(getattr(books, method), fields.pop("entry_id"), **fields)
    return attempt(books.hold if fields.pop("mode", None) else books.post, **fields)


def code_of(answer):
    if isinstance(answer, BahiError):
        return answer.code
    return answer if isinstance(answer, str) else "ok"


class Bookkeeping(RuleBasedStateMachine):
    """Every kind of write, checked by its answer, by the balances and by its entry's links."""

    timezone = "UTC"

    def __init__(self, books, seen):
        super().__init__()
        self.books, self.seen = books, seen
        self.model = Model()
        self.prefix = unique("firm")
        self.numbers = itertools.count()
        self.sent, self.batches = [], []

    def keyed(self, request):
        return {**request, "idempotency_key": f"{self.prefix}/{next(self.numbers)}"}

    def tell(self, *story):
        """A failure prints everything that led to it."""
        note(" ".join(map(str, story)).replace(f"{self.prefix}:", ""))

    def book(self, request):
        if "idempotency_key" not in request:
            request = self.keyed(request)
        self.sent.append(request)
        expected = self.model.send(request)
        self.compare(request, send(self.books, request), expected)
        return expected

    def compare(self, request, answer, expected):
        self.tell(request, "->", repr(answer) if isinstance(answer, BahiError) else "ok")
        assert code_of(answer) == code_of(expected)
        self.seen[expected.type if isinstance(expected, Entry) else expected] += 1
        if not isinstance(expected, Entry):
            return
        if expected.id:
            assert answer.id == expected.id, "a replay gives the first answer"
            return
        entry = answer if hasattr(answer, "postings") else self.books.entry(answer.id)
        check_entry(self.model, entry, expected)
        assert entry.effective_at == request.get("effective_at", entry.effective_at)
        self.stamp(expected, entry)

    def stamp(self, expected, entry):
        expected.id, expected.created_at = entry.id, entry.created_at
        expected.effective_at = entry.effective_at

    @initialize(dice=st.randoms(use_true_random=True))
    def open_the_books(self, dice):
        # Hypothesis picks the steps and seeds the dice; the dice fill in each step's details.
        self.dice, self.clerk = dice, Clerk(self.model, self.prefix, dice)
        # With several shards, a firm's accounts are all on one, or strewn over them.
        owner = self.dice.choice([{"owner": self.prefix}, {}, {}])
        bank = self.books.open_account(f"{self.prefix}:bank", "asset", "INR", **owner)
        # The model has no calendar, so just before midnight no limit runs by the day or month.
        now = bank.created_at.astimezone(ZoneInfo(self.timezone))
        is_late = (now + timedelta(minutes=10)).date() != now.date()
        self.periods = ["transaction"] * 2 if is_late else ["day", "month"]

        accounts = [
            {"name": f"{self.prefix}:{stem}", "type": type, "currency": currency, **rules}
            for stem, (type, currency, rules) in chart(self.periods).items()
        ]
        opened = self.books.open_accounts([account | owner for account in accounts])
        self.is_strewn = len({account.shard for account in opened}) > 1
        for account in accounts:
            self.model.open(**account)
        funds = {"till": 80, "wallet:asha": -100, "wallet:bela": -60, "capital": -20, "bank": 100}
        self.book({"postings": self.clerk.legs((self.clerk.named(n), a) for n, a in funds.items())})

    # Moving money

    @rule()
    def book_entries(self):
        for _ in range(3):
            self.book(self.clerk.entry())

    @rule()
    def let_the_ledger_work_out_the_postings(self):
        for _ in range(2):
            self.book(self.clerk.worked_out())

    @rule()
    def place_a_hold_and_follow_some_up(self):
        self.book(self.clerk.hold())
        for _ in range(self.dice.randint(0, 4)):
            self.book(self.clerk.hold_step())

    @rule()
    def give_up_part_of_a_card_hold_and_spend_to_the_limit(self):
        card, sales = self.clerk.named("wallets:card"), self.clerk.named("sales")
        self.book({"mode": "pending", "postings": transfer(card, sales, 50)})
        self.book(self.clerk.hold_step())
        room = max(1, min(self.clerk.edges(card, DEBIT), default=1))
        for amount in (room + 1, room):
            self.book({"postings": transfer(card, sales, amount)})

    @rule()
    def reverse_and_refund(self):
        for _ in range(3):
            self.book(self.clerk.correction())

    @rule()
    def let_a_hold_expire_and_capture_it_late(self):
        hold = self.clerk.target("hold")
        if hold.type == "hold" and self.model.remaining(hold):
            self.expire_and_capture(hold)

    def expire_and_capture(self, hold):
        self.books.wait_until(self.bring_the_deadline_forward(hold))
        expiry = eventually(lambda: self.books.entry(hold.id).ended_by)
        self.stamp(self.model.expire(hold), self.books.entry(expiry))
        self.seen["expiry"] += 1
        for _ in range(3):
            self.book(self.clerk.capture(hold) | {"force": self.clerk.chance(0.7)})

    def bring_the_deadline_forward(self, hold):
        """On a busy machine a near deadline may pass on the way. Then try a later one."""
        for doublings in range(12):
            soon = self.books.from_now(0.02 * 2**doublings)
            request = self.keyed({"operation": "adjust", "entry_id": hold.id, "expires_at": soon})
            answer = send(self.books, request)
            if code_of(answer) != "invalid_request":
                break
        self.compare(request, answer, self.model.send(request))
        return soon

    @rule()
    def try_it_before_doing_it(self):
        request = self.keyed(self.clerk.anything())
        trial = self.model.copy()
        expected, answer = trial.send(request), send(self.books.dry_run(), request)
        self.tell(
            "dry run of", request, "->", code_of(answer), "and in the model", code_of(expected)
        )
        assert code_of(answer) == code_of(expected)
        if isinstance(expected, Entry):
            assert {balance.account for balance in answer.balances} >= set(expected.accounts)
            check_balances(trial, answer.balances)
        self.every_balance_agrees()
        self.book(request)

    # Keys

    @rule()
    def send_old_requests_again(self):
        for request in self.dice.choices(self.sent, k=2):
            self.book(request)

    @rule()
    def use_an_old_key_for_another_request(self):
        key = self.dice.choice(self.sent)["idempotency_key"]
        self.book(self.clerk.anything() | {"idempotency_key": key})

    @rule()
    def redrive_a_refusal(self):
        refused = [
            key
            for key, (request, answer) in self.model.keys.items()
            if isinstance(answer, str) and "refused_key" not in request
        ]
        for key in self.dice.choices(refused[-3:], k=2) if refused else ():
            self.book(
                {"refused_key": key, "reason": "it did move", "force": self.dice.random() < 0.6}
            )

    @rule()
    def send_a_batch(self):
        items = self.batch(self.dice.randint(2, 6))
        answers = self.books.post_batch(items)
        for item, answer in zip(items, answers, strict=True):
            self.compare(item, answer, self.model.send(item))

    @rule()
    def send_an_atomic_batch(self):
        items = self.batch(self.dice.randint(2, 5))
        if self.dice.random() < 0.6:  # Left to chance, nearly every batch would have a bad item.
            trial = self.model.copy()
            items = [item for item in items if isinstance(trial.send(item), Entry)] or items
        for _ in range(self.dice.choice([1, 1, 2])):
            self.tell("atomic:", items)
            answers = attempt(self.books.post_batch, items, atomic=True)
            if self.is_strewn and code_of(answers) == "spans_shards":
                continue
            expected = self.model.send_atomically(items)
            if isinstance(answers, BahiError):
                self.tell("->", repr(answers), answers.index)
                assert isinstance(expected, tuple)
                assert answers.code == expected[0]
                assert expected[1] in (answers.index, None)
                self.seen["atomic refusal"] += 1
                continue
            assert isinstance(expected, list)
            self.seen["atomic batch"] += 1
            for item, answer, entry in zip(items, answers, expected, strict=True):
                self.compare(item, answer, entry)

    def batch(self, size):
        items = [self.keyed(self.clerk.anything()) for _ in range(size)]
        old = self.dice.choice([request for request in self.sent if "refused_key" not in request])
        self.sent += items
        return [*items, old] if self.dice.random() < 0.15 else items

    # Accounts

    def change(self, name, **changes):
        answer = attempt(self.books.change_account, name, **changes)
        self.tell("change", name, changes, "->", code_of(answer))
        assert code_of(answer) == self.model.change(name, **changes)
        self.seen[code_of(answer)] += 1

    @rule()
    def freeze_or_close_an_account(self):
        """The last one thaws, or soon nothing could move."""
        for name, account in self.model.accounts.items():
            if account.status != "open":
                self.change(name, status="open")
        name, other = self.dice.sample(self.clerk.names(), 2)
        self.change(name, status=self.dice.choice(STATUSES))
        for side in (DEBIT, CREDIT):
            postings = self.clerk.legs([(name, side), (other, -side)])
            self.book({"postings": postings} | self.dice.choice([{}, {"mode": "pending"}]))

    @rule()
    def change_an_accounts_rules(self):
        name = self.dice.choice(self.clerk.names(shared=False))
        self.change(name, **self.clerk.new_rules(name, self.periods))

    # What must always agree

    @invariant()
    def every_balance_agrees(self):
        balances = self.books.balances(list(self.model.accounts))
        assert len(balances) == len(self.model.accounts)
        check_balances(self.model, balances)

    @rule()
    def audit(self):
        self.look_into(self.dice.choice(self.model.entries))

    def look_into(self, entry):
        Auditor(self.books, self.model, self.prefix).links_agree(entry)


class ServedBookkeeping(Bookkeeping):
    """The same on a real server, whose statements, reports and past balances are checked too."""

    def __init__(self, books, seen):
        super().__init__(books, seen)
        self.timezone = books.ledger().timezone
        self.has_waited = False

    def expire_and_capture(self, hold):
        if not self.has_waited:  # Once is enough, since here an expiry takes real time.
            self.has_waited = True
            super().expire_and_capture(hold)

    def look_into(self, entry):
        """Make the reads that are too slow for every step: one account, now and in the past."""
        name = self.dice.choice(entry.accounts or list(self.model.accounts))
        as_of = self.dice.choice([*PAST, entry.effective_at]) - self.dice.randint(0, 1) * TICK
        known_at = self.dice.choice(self.model.entries).created_at - self.dice.randint(0, 1) * TICK
        auditor = Auditor(self.books, self.model, self.prefix)
        both = {"as_of": as_of, "known_at": known_at}
        for moment in ({}, self.dice.choice([{"as_of": as_of}, {"known_at": known_at}, both])):
            self.tell("audit", name, moment)
            auditor.past_balances_agree(moment)
            auditor.statement_agrees(name, self.dice.choice(["asc", "desc"]), moment)
            auditor.totals_agree(self.dice.choice(["", ":wallet", ":usd"]), moment)
            auditor.trial_balance_agrees(moment)
        auditor.open_holds_agree(name)
        auditor.links_agree(entry)


def run_machine(machine, open_books, examples, steps):
    """Run a machine on the books that `open_books` gives it, and count the outcomes it meets."""
    seen = Counter()
    run_state_machine_as_test(
        lambda: machine(open_books(), seen),
        settings=settings(
            max_examples=examples,
            stateful_step_count=steps,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],  # The dice make shrinking slow, and of little use.
            suppress_health_check=list(HealthCheck),
        ),
    )
    return seen
