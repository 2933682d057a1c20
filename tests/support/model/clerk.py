"""A clerk who makes up requests: mostly sensible ones, and often at the very edge of a rule."""

from datetime import UTC, datetime

from bahi.client import Condition, Conversion, Draw, Leg, Share
from tests.support.model.journal import CREDIT, DEBIT, as_lines, by_side

# So few dates that back-dated entries often tie.
PAST = [datetime(2024, month, 1, tzinfo=UTC) for month in (1, 2, 3)]


def chart(periods):
    """Each account's type, currency and rules."""
    day, month = periods
    card_limits = [
        {"direction": "debit", "per": "transaction", "max_amount": 60},
        {"direction": "debit", "per": month, "max_amount": 100},
    ]
    atm_limit = {"direction": "debit", "per": day, "kind": "atm", "max_amount": 90}
    return {
        "bank": ("asset", "INR", {}),
        "till": ("asset", "INR", {"no_overdraft": True, "ceiling": 150}),
        "wallet:asha": ("liability", "INR", {"no_overdraft": True, "ceiling": 200}),
        "wallet:bela": ("liability", "INR", {"overdraft_limit": 30, "limits": [atm_limit]}),
        "wallets:card": ("liability", "INR", {"limits": card_limits}),
        "sales": ("revenue", "INR", {"shared": True}),
        "fees": ("expense", "INR", {}),
        "capital": ("equity", "INR", {}),
        "usd:bank": ("asset", "USD", {}),
        "usd:wallet": ("liability", "USD", {"no_overdraft": True}),
        "fx:usd": ("equity", "USD", {"fx": True}),
        "fx:inr": ("equity", "INR", {"fx": True}),
    }


class Clerk:
    def __init__(self, model, prefix, dice):
        self.model, self.prefix, self.dice = model, prefix, dice

    def chance(self, probability):
        return self.dice.random() < probability

    def names(self, currency="INR", shared=True):
        return [
            name
            for name, account in self.model.accounts.items()
            if account.currency == currency and not account.fx and (shared or not account.shared)
        ]

    def named(self, stem):
        return f"{self.prefix}:{stem}"

    def legs(self, lines):
        return [Leg(name, amount, self.model.accounts[name].currency) for name, amount in lines]

    def near(self, edge):
        return edge + self.dice.choice([-1, 0, 0, 1])

    def amount(self, *edges):
        """One of the edges, give or take a unit, or else any small amount."""
        edges = [edge for edge in edges if edge > 1]
        if edges and self.chance(0.5):
            return self.near(self.dice.choice(edges))
        return self.dice.randint(1, 40)

    def edges(self, name, side):
        """How much more each of the account's rules allows on this side."""
        model, account = self.model, self.model.accounts[name]
        if account.no_overdraft and side != account.normal:
            yield model.available(name)
        if account.ceiling is not None and side == account.normal:
            yield account.ceiling - model.posted(name) - model.pending(name, side)
        for limit in account.limits:
            used = 0 if limit["per"] == "transaction" else model.used(name, limit)[0]
            yield limit.get("max_amount", 0) - used

    def transfer(self):
        names = self.names("USD" if self.chance(0.1) else "INR")
        payer, payee = self.dice.choices(names, [self.interest(name) for name in names], k=2)
        if payer == payee:
            payee = self.dice.choice([name for name in names if name != payer])
        amount = self.amount(*self.edges(payer, DEBIT), *self.edges(payee, CREDIT))
        return [(payer, amount), (payee, -amount)]

    def interest(self, name):
        account = self.model.accounts[name]
        return 3 if account.no_overdraft or account.limits else 1

    def options(self, **chances):
        values = {"force": True, "effective_at": self.dice.choice(PAST), "kind": "atm"}
        return {name: values[name] for name, chance in chances.items() if self.chance(chance)}

    # New entries

    def entry(self):
        lines = [line for _ in range(self.dice.choice([1, 1, 2, 3])) for line in self.transfer()]
        request = {"postings": self.legs(lines)}
        name = self.dice.choice(lines)[0]
        if not self.model.accounts[name].shared:
            if self.chance(0.15):
                request["expected_versions"] = {name: abs(self.near(self.model.version(name)))}
            if self.chance(0.2):
                request["conditions"] = [self.condition(name, lines)]
        return request | self.options(force=0.1, effective_at=0.4, kind=0.4)

    def condition(self, name, lines):
        balance = self.dice.choice(["available", "posted"])
        change = self.model.accounts[name].normal * sum(n for who, n in lines if who == name)
        bound = self.near(getattr(self.model, balance)(name) + change)
        return Condition(name, balance, **{self.dice.choice(["min", "max"]): bound})

    def slip(self):
        """An entry with a slip of the pen."""
        (payer, amount), (payee, _) = self.transfer()
        currency = self.model.accounts[payer].currency
        slips = [
            [Leg(payer, amount + 1, currency), Leg(payee, -amount, currency)],
            [Leg(payer, amount, currency), Leg(self.named("nobody"), -amount, currency)],
            [Leg(payer, amount, "EUR"), Leg(payee, -amount, "EUR")],
        ]
        return {"postings": self.dice.choice(slips)}

    def hold(self):
        lines = self.transfer() + (self.transfer() if self.chance(0.25) else [])
        request = {"mode": "pending", "postings": self.legs(as_lines(by_side(lines)))}
        return request | self.options(force=0.05, kind=0.4)

    def shares(self):
        names = self.dice.sample(self.names(), self.dice.randint(2, 3))
        return [Share(name, self.dice.randint(1, 3)) for name in names]

    def draw(self):
        sources = [self.named("wallet:asha"), self.named("wallet:bela")]
        self.dice.shuffle(sources)
        funds = [max(0, self.model.available(name)) for name in sources]
        size = {self.dice.choice(["amount", "up_to"]): self.amount(funds[0], sum(funds))}
        if self.chance(0.3):
            return {"postings": [], "draw": Draw(sources, **size), "split": self.shares()}
        return {"postings": [], "draw": Draw(sources, to=self.named("sales"), **size)}

    def split(self):
        line = self.named("bank"), self.dice.choice([DEBIT, CREDIT]) * self.amount()
        return {"postings": self.legs([line]), "split": self.shares()}

    def conversion(self):
        side, cents = self.dice.choice([DEBIT, CREDIT]), self.amount() + 4
        rate = self.dice.choice(["1.5", "2.25"])
        paise = int(cents * float(rate)) + self.dice.choice([-3, -2, 0, 0, 1, 2, 3])
        lines = [
            (self.dice.choice(self.names("USD")), side * cents),
            (self.dice.choice(self.names("INR")), -side * paise),
        ]
        rounding = self.named("fees") if self.chance(0.8) else None
        fx = Conversion(self.named("fx:usd"), self.named("fx:inr"), rate, None, rounding)
        return {"postings": self.legs(lines), "fx": fx}

    # Follow-ups to earlier entries

    def target(self, *types):
        """Usually a recent entry of a fitting type, and now and then any at all."""
        entries = self.model.entries
        fitting = [entry for entry in entries if entry.type in types]
        if types == ("hold",) and self.chance(0.8):
            fitting = [hold for hold in fitting if self.model.remaining(hold)] or fitting
        return self.dice.choice(fitting[-4:] if fitting and self.chance(0.95) else entries)

    def part(self, sizes, edges):
        """An amount of a simple entry, or else postings on one pair of its legs."""
        if len(sizes) == 2 and self.chance(0.8):
            return {"amount": self.amount(*edges.values())}
        debit = self.dice.choice([leg for leg in sizes if leg[1] == DEBIT])
        currency = self.model.accounts[debit[0]].currency
        credits = [leg for leg in sizes if leg[1] == CREDIT]
        credit = self.dice.choice(
            [leg for leg in credits if self.model.accounts[leg[0]].currency == currency]
        )
        amount = self.amount(min(edges[debit], edges[credit]))
        return {"postings": self.legs([(debit[0], amount), (credit[0], -amount)])}

    def capture(self, hold=None):
        hold = hold or self.target("hold")
        request = {"operation": "post", "entry_id": hold.id, "final": self.chance(0.35)}
        if hold.type == "hold" and self.chance(0.85):
            request |= self.part(by_side(hold.reserved), self.model.remaining(hold))
        return request | self.options(force=0.3, effective_at=0.2)

    def adjust(self):
        hold = self.target("hold")
        request = {"operation": "adjust", "entry_id": hold.id}
        if hold.type != "hold" or self.chance(0.1):
            return request | {"expires_at": None}
        if len(hold.reserved) == 2:
            return request | self.part(by_side(hold.reserved), self.model.captured(hold))
        times = self.dice.randint(1, 3)
        return request | {"postings": self.legs((name, n * times) for name, n in hold.reserved)}

    def void(self):
        return {"operation": "void", "entry_id": self.target("hold").id}

    def reverse(self):
        original = self.target("entry", "capture", "refund", "reversal")
        request = {"operation": "reverse", "entry_id": original.id, "reason": "a mistake"}
        return request | self.options(force=0.15, effective_at=0.3)

    def refund(self):
        original = self.target("entry", "capture")
        request = {"operation": "refund", "entry_id": original.id}
        sizes = by_side(original.postings)
        left = sizes - self.model.refunded(original)
        if len(self.model.imbalance(original.postings)) == 1 and self.chance(0.5):
            request["amount"] = self.amount(left.total() // 2, left.total() // 5)
        elif sizes and self.chance(0.7):
            sizes, left = (by_side((n, -a) for n, a in as_lines(s)) for s in (sizes, left))
            request |= self.part(sizes, left) if len(sizes) > 2 else {"amount": self.amount()}
        return request | self.options(force=0.15, effective_at=0.3)

    def hold_step(self):
        if not any(map(self.model.open_holds, self.model.accounts)) and self.chance(0.8):
            return self.hold()
        steps = [self.capture] * 4 + [self.adjust] * 3 + [self.void]
        return self.dice.choice(steps)()

    def correction(self):
        return self.dice.choice([self.reverse, self.refund])()

    def worked_out(self):
        return self.dice.choice([self.draw, self.split, self.conversion])()

    def anything(self):
        kinds = [self.entry, self.hold, self.hold_step, self.correction, self.worked_out, self.slip]
        return self.dice.choices(kinds, [4, 3, 3, 3, 2, 1])[0]()

    # Changes to an account

    def new_rules(self, name, periods):
        account = self.model.accounts[name]
        if account.limits and self.chance(0.5):
            bounds = {"max_amount": self.dice.randint(20, 300)}
            return {"limits": [limit | bounds for limit in account.limits]}
        limit = {
            "direction": self.dice.choice(["debit", "credit"]),
            "per": self.dice.choice(periods),
            **self.options(kind=0.3),
        }
        if self.chance(0.5) and limit["per"] != "transaction":
            limit["max_count"] = self.dice.randint(1, 3)
        else:
            limit["max_amount"] = self.dice.randint(20, 120)
        rules = [
            {"limits": [limit]},
            {"limits": [limit]},
            {"ceiling": self.dice.choice([None, 50, 300])},
            {"overdraft_limit": self.dice.randint(1, 50)},
        ]
        return self.dice.choice(rules)
