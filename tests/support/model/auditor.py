"""An auditor who reads the real ledger, and ticks each figure off against the model."""

import itertools
from collections import Counter

from tests.support.model.journal import CREDIT, DEBIT, by_side
from tests.support.model.ledger import lines_of


def sizes(legs):
    return by_side(lines_of(legs))


def check_balances(model, balances):
    for balance in balances:
        name = balance.account
        assert balance.posted == model.posted(name)
        assert balance.pending_debits == model.pending(name, DEBIT)
        assert balance.pending_credits == model.pending(name, CREDIT)
        assert balance.available == model.available(name)
        assert balance.version == (None if model.accounts[name].shared else model.version(name))


def check_entry(model, entry, expected):
    before, after = model.before_and_after(expected)
    assert (entry.kind, entry.redrives) == (expected.kind, expected.redrives)
    if expected.type != "hold":
        assert sizes(entry.postings) == by_side(expected.postings)
        assert sizes(entry.reserved) == by_side(expected.reserved)
        assert sizes(entry.released) == by_side(expected.released)
        for name, last in {posting.account: posting for posting in entry.postings}.items():
            shown = after.version(name), after.posted(name)
            assert (last.version, last.balance_after) == (
                (None, None) if model.accounts[name].shared else shown
            )
    assert dict(lines_of(entry.shortfalls)) == {
        name: -after.available(name)
        for name in expected.accounts
        if model.accounts[name].no_overdraft
        and after.available(name) < min(0, before.available(name))
    }


class Auditor:
    def __init__(self, books, model, prefix):
        self.books, self.model, self.prefix = books, model, prefix

    def past_balances_agree(self, moment):
        names = list(self.model.accounts)
        posted = {b.account: b.posted for b in self.books.balances(names, **moment)}
        assert posted == {name: self.model.posted(name, **moment) for name in names}

    def statement_agrees(self, name, order, moment):
        lines = sorted(self.model.lines(name, **moment), key=lambda line: line[0].effective_at)
        expected, balance = [], 0
        for entry, amount in lines:
            balance += self.model.accounts[name].normal * amount
            expected.append((entry.id, amount, balance))

        statement = self.books.statement(name, order=order, limit=3, **moment)
        actual = [(line.entry_id, line.amount, line.balance) for line in statement.lines]
        assert actual == (expected if order == "asc" else expected[::-1])
        assert (statement.opening_balance, statement.closing_balance) == (0, balance)

    def totals_agree(self, branch, moment):
        model, prefix, expected = self.model, self.prefix + branch, {}
        under = [name for name in model.accounts if name.startswith(f"{prefix}:")]
        for currency in {model.accounts[name].currency for name in under}:
            names = [name for name in under if model.accounts[name].currency == currency]
            side = max(model.accounts[name].normal for name in names)  # Debit, if any is.
            total = sum(amount for name in names for _, amount in model.lines(name, **moment))
            pending = [sum(model.pending(name, s) for name in names) for s in (DEBIT, CREDIT)]
            expected[currency] = (side * total, *([None, None] if moment else pending))
        totals = self.books.totals(prefix, **moment)
        actual = {t.currency: (t.posted, t.pending_debits, t.pending_credits) for t in totals}
        assert actual == expected

    def trial_balance_agrees(self, moment):
        expected, actual = Counter(), Counter()
        for name, account in self.model.accounts.items():
            row = account.currency, ":".join(name.split(":")[:2]), account.type
            expected[row, "closing"] += self.model.posted(name, **moment)
            for _, amount in self.model.lines(name, **moment):
                expected[row, "debits" if amount > 0 else "credits"] += abs(amount)
        report = self.books.trial_balance(self.prefix, 2, **moment)
        for row, column in itertools.product(report.rows, ["debits", "credits", "closing"]):
            actual[(row.currency, row.prefix, row.type), column] += getattr(row, column)
        assert actual == expected
        assert not any(total.closing for total in report.totals)

    def open_holds_agree(self, name):
        actual = {hold.id: sizes(hold.remaining) for hold in self.books.open_holds(name)}
        assert actual == {h.id: self.model.remaining(h) for h in self.model.open_holds(name)}

    def links_agree(self, expected):
        model, entry = self.model, self.books.entry(expected.id)
        reversal = next(iter(model.follow_ups(expected, "reversal")), None)
        assert entry.reversed_by == (reversal and reversal.id)
        assert sizes(entry.refunded).total() == model.refunded(expected).total()
        if expected.type == "hold":
            assert entry.status == model.hold_status(expected)
            assert sizes(entry.captured) == model.captured(expected)
