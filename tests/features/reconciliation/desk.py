"""A finance operator's desk: a provider, a bank, and the files that they send in March."""

from datetime import date

from bahi.domain.money import format_amount
from tests.support.bookkeeper import legs, unique
from tests.support.servers import eventually

STRIPE = (
    "balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,"
    "source_id,automatic_payout_id,automatic_payout_effective_at_utc"
)


def march(day):
    return date(2026, 3, day)


def rupees(amount):
    return format_amount(amount, 2)


def charge(reference, amount, day=2, fee=0, payout=None, paid_on=4, id=None, category=None):
    category = category or ("charge" if amount > 0 else "refund")
    figures = map(rupees, (amount, fee, amount - fee))
    paid = (payout, f"{march(paid_on)} 00:00:00") if payout else ("", "")
    id = id or f"txn_{reference}_{category}"
    return ",".join([id, f"{march(day)} 10:00:00", "inr", *figures, category, reference, *paid])


def mt940(day, opening, lines=(), account="5020001", closing=None):
    """One day's statement. A line is an amount and its narrative."""

    def figure(amount):
        return "C" if amount >= 0 else "D", rupees(abs(amount)).replace(".", ",")

    def balance(tag, amount):
        return f":{tag}:{figure(amount)[0]}{march(day):%y%m%d}INR{figure(amount)[1]}"

    fields = [":20:STATEMENT", f":25:{account}", f":28C:{day}/1", balance("60F", opening)]
    for amount, text in lines:
        fields += [f":61:{march(day):%y%m%d}{''.join(figure(amount))}NTRFNONREF", f":86:{text}"]
    total = opening + sum(amount for amount, _ in lines)
    return "\n".join([*fields, balance("62F", total if closing is None else closing), "-\n"])


class Desk:
    def __init__(self, books, folder):
        self.books, self.folder = books, folder
        self.cash = books.open("cash", "asset")
        self.receivable = books.open("receivable", "asset", shared=True, clearing=True)
        self.seller = books.open("seller")
        self.fees = books.open("fees", "expense")

    def with_bank(self, **settings):
        self.books.set_source("hdfc", "bank", self.cash, **settings)
        return self

    def with_provider(self, **settings):
        self.books.set_source("psp", "provider", self.receivable, **settings)
        return self

    def post(self, amounts, reference, day, **options):
        at = f"{march(day)}T10:00:00Z"
        return self.books.post(legs(amounts), reference=reference, effective_at=at, **options)

    def capture(self, reference, amount, day=2):
        return self.post({self.receivable: amount, self.seller: -amount}, reference, day)

    def receive(self, reference, amount, day=2):
        return self.post({self.cash: amount, self.seller: -amount}, reference, day)

    def settle(self, reference, gross, fee, day=4, **options):
        amounts = {self.cash: gross - fee, self.fees: fee, self.receivable: -gross}
        moved = {name: amount for name, amount in amounts.items() if amount}
        return self.post(moved, reference, day, **options)

    def write(self, text):
        path = self.folder / unique("file")
        path.write_text(text)
        return path

    def send(self, text, source=None, **reading):
        id = self.books.add_file(self.write(text), source, reading).id
        eventually(lambda: self.books.file(id).status in ("done", "failed"))
        return self.books.file(id)

    def report(self, *rows):
        file = self.send("\n".join([STRIPE, *rows]))
        assert file.status == "done", file.error
        return file

    def statement(self, *lines):
        """A bank's table. A line is a day, an amount and a narrative."""
        rows = [f"{march(day)},{rupees(amount)},{text}" for day, amount, text in lines]
        file = self.send("\n".join(["Date,Amount,Narration", *rows]), "hdfc")
        assert file.status == "done", file.error
        return file

    def cases(self, **filters):
        self.books.reconcile()
        return list(self.books.cases(**filters))

    def breaks(self):
        """The open cases, each as its class, reference and amount."""
        return sorted((case.kind, case.reference or "", case.amount) for case in self.cases())

    def states(self, type, source=None):
        self.books.reconcile()
        return [item.state for item in self.books.recon_items(type=type, source=source)]

    def uncleared(self):
        self.books.reconcile()
        found = self.books.clearing("psp")
        assert sum(item.amount for item in found.data) == found.balance
        assert found.balance == self.books.posted(self.receivable)
        assert sum(found.by_state.values()) == sum(found.by_age.values()) == found.balance
        return sorted((item.reference or "", item.amount, item.state) for item in found.data)


BATCH = [charge("pay_1", 1000, fee=20, payout="po_1"), charge("pay_2", 500, fee=10, payout="po_1")]


def booking(desk, names="payout", amount="signed_amount", **settings):
    """The provider's payouts are booked from its reports, whole or a payment at a time."""
    terms = {"currency": "INR", "opens_on_first_use": False}
    accounts = {desk.cash: "asset", desk.receivable: "asset", desk.fees: "expense"}
    template = {
        "name": unique("settled"),
        "version": 1,
        "parameters": {names: "text", "amount": amount, "fee": amount},
        "reference": f"{{{names}}}",
        "postings": [
            {"debit": desk.cash, "amount": "remainder"},
            {"debit": desk.fees, "amount": "{fee}"},
            {"credit": desk.receivable, "amount": "{amount}"},
        ],
    }
    patterns = [{"name": name, "type": type, **terms} for name, type in accounts.items()]
    desk.books.apply_chart({"accounts": patterns, "templates": [template]})
    desk.with_provider(
        **{"bank": "hdfc", "schedule": "irregular", "template": template["name"], **settings}
    )


def balances(desk):
    return [desk.books.posted(account) for account in (desk.receivable, desk.cash, desk.fees)]
