"""A naive ledger, written from the docs. It shares no code with the real one.

A request is a dictionary in the form of a batch's item. An answer is an entry, or a refusal's code.
"""

from collections import Counter
from fractions import Fraction

from tests.support.model.journal import (
    CREDIT,
    DEBIT,
    SIDES,
    Account,
    Entry,
    Journal,
    as_lines,
    by_side,
    net,
    scope,
    side_of,
)

FINAL_REFUSALS = {
    *("insufficient_funds", "limit_exceeded", "condition_failed", "version_conflict"),
    *("account_frozen", "account_closed", "hold_ended", "exceeds_hold", "exceeds_original"),
    *("already_reversed", "already_redriven"),
}
FROZEN_SIDES = {"debits_frozen": [DEBIT], "credits_frozen": [CREDIT]}


class Refusal(Exception):
    pass


def require(condition, code):
    if not condition:
        raise Refusal(code)


def lines_of(legs):
    return [(leg.account, leg.amount) for leg in legs]


def share_out(total, weights):
    """Round each part down; the units left over go to those that lost most, the earliest first."""
    exact = [Fraction(total * weight, sum(weights)) for weight in weights]
    parts = [int(part) for part in exact]
    losers = sorted(range(len(parts)), key=lambda i: parts[i] - exact[i])
    for i in losers[: total - sum(parts)]:
        parts[i] += 1
    return parts


class Model(Journal):
    def __init__(self):
        super().__init__()
        self.keys = {}  # Each used key, with its request and its answer.

    def copy(self):
        twin = Model()
        twin.accounts, twin.entries, twin.keys = self.accounts, [*self.entries], {**self.keys}
        return twin

    # Accounts

    def open(self, name, type, currency, **rules):
        self.accounts[name] = Account(type, currency)
        self.change(name, **rules)

    def change(self, name, **changes):
        account = self.accounts[name]
        figures = self.posted(name), self.pending(name, DEBIT), self.pending(name, CREDIT)
        if changes.get("status") == "closed" and any(figures):
            return "account_not_empty"
        vars(account).update(changes)
        account.no_overdraft |= "overdraft_limit" in changes
        account.counted_since = {
            scope(limit): account.counted_since.get(scope(limit), len(self.entries))
            for limit in account.limits
        }
        return "ok"

    # Keys and batches

    def send(self, request):
        key = request["idempotency_key"]
        if key in self.keys:
            first_request, first_answer = self.keys[key]
            return first_answer if request == first_request else "idempotency_conflict"
        try:
            answer = self.judge(request)
            self.entries.append(answer)
        except Refusal as refusal:
            answer = str(refusal)
        if isinstance(answer, Entry) or answer in FINAL_REFUSALS:
            self.keys[key] = request, answer
        return answer

    def send_atomically(self, requests):
        """Every item's entry, or else the code and the index of the item that was refused."""
        answers = [self.keys.get(r["idempotency_key"], (None, None))[1] for r in requests]
        for index, answer in enumerate(answers):
            if isinstance(answer, str):
                return self.send(requests[index]), index
        if None in answers and any(isinstance(answer, Entry) for answer in answers):
            return "idempotency_conflict", None
        trial, entries = self.copy(), []
        for index, request in enumerate(requests):
            answer = trial.send(request)
            if not isinstance(answer, Entry):
                if answer in FINAL_REFUSALS:
                    self.keys[request["idempotency_key"]] = request, answer
                return answer, index
            entries.append(answer)
        self.entries, self.keys = trial.entries, trial.keys
        return entries

    def judge(self, request):
        if "refused_key" in request:
            return self.redrive(request)
        if "operation" in request:
            target = self.find(request["entry_id"])
            require(target, "not_found")
            operation = {"post": "capture"}.get(request["operation"], request["operation"])
            entry = getattr(self, operation)(target, request)
            entry.target, entry.kind = target, target.kind
        elif request.get("mode") == "pending":
            entry = Entry("hold", reserved=self.work_out(request), kind=request.get("kind"))
        else:
            entry = Entry("entry", self.work_out(request), kind=request.get("kind"))
        self.obey_rules(entry, request)
        return entry

    def redrive(self, request):
        key = request["refused_key"]
        refused, answer = self.keys.get(key, (None, None))
        require(answer in FINAL_REFUSALS, "not_found")
        require(all(entry.redrives != key for entry in self.entries), "already_redriven")
        entry = self.judge({**refused, "force": request["force"]})
        entry.redrives = key
        return entry

    # Postings that the ledger works out

    def work_out(self, request):
        lines = lines_of(request["postings"])
        if draw := request.get("draw"):
            lines += self.draw(draw)
        if fx := request.get("fx"):
            lines += self.convert(fx, lines)
        if split := request.get("split"):
            rest = -self.imbalance(lines)[self.accounts[split[0].account].currency]
            parts = share_out(abs(rest), [part.share for part in split])
            lines += [(s.account, side_of(rest) * n) for s, n in zip(split, parts, strict=True)]
        self.check_legs(request["postings"], balanced=not (draw or fx or split))
        require(not any(self.imbalance(lines).values()), "unbalanced")
        return [(name, amount) for name, amount in lines if amount]

    def check_legs(self, legs, balanced=True):
        for currency in {leg.currency for leg in legs} if balanced else ():
            require(sum(leg.amount for leg in legs if leg.currency == currency) == 0, "unbalanced")
        for leg in legs:
            require(leg.account in self.accounts, "unknown_account")
            require(leg.currency == self.accounts[leg.account].currency, "currency_mismatch")

    def imbalance(self, lines):
        sums = Counter()
        for name, amount in lines:
            sums[self.accounts[name].currency] += amount
        return sums

    def draw(self, draw):
        wanted, lines = draw.amount or draw.up_to, []
        for name in draw.accounts:
            taken = min(wanted, max(0, self.available(name)))
            lines.append((name, -self.accounts[name].normal * taken))
            wanted -= taken
        require(wanted == 0 if draw.amount else wanted < draw.up_to, "insufficient_funds")
        return lines + ([(draw.to, -sum(amount for _, amount in lines))] if draw.to else [])

    def convert(self, fx, lines):
        """Both of the tests' currencies have two decimal places."""
        base, quote = (self.accounts[name].currency for name in (fx.base_account, fx.quote_account))
        sold = self.imbalance(lines)[base]
        bought = round(sold * Fraction(fx.rate))  # Python rounds halves to even.
        added = [(fx.base_account, -sold), (fx.quote_account, bought)]
        dust = self.imbalance(lines + added)[quote]
        allowed = sum(self.accounts[name].currency == quote for name, _ in lines + added)
        require(abs(dust) <= (allowed if fx.rounding_account else 0), "unbalanced")
        return added + ([(fx.rounding_account, -dust)] if dust else [])

    # Holds

    def sizes_asked(self, hold, request):
        if "amount" in request:
            require(len(hold.reserved) == 2, "invalid_request")
            return Counter(dict.fromkeys(by_side(hold.reserved), request["amount"]))
        if "postings" in request:
            self.check_legs(request["postings"])
            return by_side(lines_of(request["postings"]))
        return None

    def require_pending(self, hold):
        require(hold.type == "hold", "not_a_hold")
        require(self.hold_status(hold) == "pending", "hold_ended")

    def capture(self, hold, request):
        is_late = request.get("force") and self.hold_status(hold) == "expired"
        if is_late:
            require(not any(step.forced for step in self.follow_ups(hold)), "hold_ended")
            lapsed = by_side(self.follow_ups(hold, "expiry")[0].released)
            return Entry(
                "capture", as_lines(self.sizes_asked(hold, request) or lapsed), forced=True
            )
        self.require_pending(hold)
        remaining = self.remaining(hold)
        taken = self.sizes_asked(hold, request) or remaining
        is_larger = bool(taken - remaining)
        require(request.get("force") or not is_larger, "exceeds_hold")
        ends = request.get("final", True) or is_larger or taken == remaining
        return Entry(
            "capture",
            as_lines(taken),
            released=as_lines(remaining if ends else taken),
            ending="posted" if ends else None,
            forced=is_larger,
        )

    def adjust(self, hold, request):
        self.require_pending(hold)
        before, captured = self.remaining(hold), self.captured(hold)
        total = self.sizes_asked(hold, request) or before + captured
        require(not captured - total, "exceeds_hold")
        after = total - captured
        return Entry(
            "hold_adjustment",
            reserved=as_lines(after - before),
            released=as_lines(before - after),
            ending=None if after else "posted",
        )

    def void(self, hold, _):
        self.require_pending(hold)
        return Entry("void", released=as_lines(self.remaining(hold)), ending="voided")

    def expire(self, hold):
        released = as_lines(self.remaining(hold))
        self.entries.append(Entry("expiry", [], [], released, hold.kind, hold, "expired"))
        return self.entries[-1]

    # Corrections

    def reverse(self, original, _):
        require(original.postings, "not_reversible")
        undoes_refund = original.type == "reversal" and original.target.type == "refund"
        require(not undoes_refund, "not_reversible")
        require(not self.is_reversed(original), "already_reversed")
        require(not self.refunded(original), "exceeds_original")
        return Entry("reversal", [(name, -amount) for name, amount in original.postings])

    def refund(self, original, request):
        require(original.type in ("entry", "capture"), "not_refundable")
        require(not self.is_reversed(original), "already_reversed")
        left = by_side(original.postings) - self.refunded(original)
        require(left, "exceeds_original")
        back = left
        if "postings" in request:
            self.check_legs(request["postings"])
            back = by_side((leg.account, -leg.amount) for leg in request["postings"])
        elif "amount" in request:
            back = Counter(dict.fromkeys(left, 0))  # In the original's order.
            for side in (DEBIT, CREDIT):
                legs = [leg for leg in left if leg[1] == side]
                parts = share_out(request["amount"], [left[leg] for leg in legs])
                back.update(dict(zip(legs, parts, strict=True)))
        require(not back - left, "exceeds_original")
        if back != left:
            self.keep_rate(original, as_lines(self.refunded(original)), as_lines(back))
        return Entry("refund", [(name, -amount) for name, amount in as_lines(back)])

    def keep_rate(self, original, earlier, part):
        """Of a conversion. Rounding explains one unit, and its share of the original's own."""
        fx_accounts = [name for name, _ in original.postings if self.accounts[name].fx]
        if not fx_accounts:
            return
        base, quote = fx_accounts

        def deviation(lines):
            share = Fraction(net(lines, base), net(original.postings, base))
            return abs(net(lines, quote) - share * net(original.postings, quote)), 1 + share

        (alone, allowed), (in_all, allowed_in_all) = deviation(part), deviation(earlier + part)
        is_no_worse = alone < allowed and in_all <= deviation(earlier)[0]
        require(in_all < allowed_in_all or is_no_worse, "unbalanced")

    # Rules, in the order of their refusals

    def obey_rules(self, entry, request):
        after = self.copy()
        after.entries.append(entry)
        for name, version in request.get("expected_versions", {}).items():
            require(self.version(name) == version, "version_conflict")
        for name in entry.accounts:
            self.obey_status(entry, name)
        # A capture was judged when its hold was made, or else it is forced.
        if not request.get("force") and entry.type != "capture":
            for name in entry.accounts:
                self.obey_bounds(name, after)
                self.obey_limits(entry, name, after)
        for condition in request.get("conditions", ()):
            balance = getattr(after, condition.balance)(condition.account)
            require(condition.min is None or balance >= condition.min, "condition_failed")
            require(condition.max is None or balance <= condition.max, "condition_failed")

    def obey_status(self, entry, name):
        status = self.accounts[name].status
        if name in dict(entry.postings + entry.reserved):
            require(status != "closed", "account_closed")
            require(status != "frozen", "account_frozen")
        for side in FROZEN_SIDES.get(status, ()):
            require(side * net(entry.postings, name) <= 0, "account_frozen")
            require(not by_side(entry.reserved)[name, side], "account_frozen")

    def obey_bounds(self, name, after):
        account = self.accounts[name]
        if account.no_overdraft and after.available(name) < self.available(name):
            require(after.available(name) >= 0, "insufficient_funds")
        was, now = (b.posted(name) + b.pending(name, account.normal) for b in (self, after))
        if account.ceiling is not None and now > was:
            require(now <= account.ceiling, "limit_exceeded")

    def obey_limits(self, entry, name, after):
        for limit in self.accounts[name].limits:
            side = SIDES[limit["direction"]]
            size = side * net(entry.postings, name) + by_side(entry.reserved)[name, side]
            if size <= 0 or limit.get("kind") not in (None, entry.kind):
                continue
            if limit["per"] != "transaction":
                amount, count = after.used(name, limit)
            elif entry.is_hold_step:
                hold = entry.target
                amount, count = (after.captured(hold) + after.remaining(hold))[name, side], 1
            else:
                amount, count = size, 1
            require(amount <= limit.get("max_amount", amount), "limit_exceeded")
            # Raising a hold is not another use.
            require(entry.is_hold_step or count <= limit.get("max_count", count), "limit_exceeded")
