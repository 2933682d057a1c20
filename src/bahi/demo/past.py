"""The demo's past: each day's trade, and the finance team's routine and mistakes."""

from calendar import FRIDAY, MONDAY, TUESDAY
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from random import Random
from zoneinfo import ZoneInfo

from bahi.client import Client, Conversion, Leg, errors
from bahi.client.events import Event
from bahi.client.models import Booked, Entry
from bahi.demo.market import BANK, COMMISSION, SHOPS, Staff, legs
from bahi.demo.outside import BankLine, CardLine, Outside
from bahi.demo.trade import Happening, trade

_CAPITAL = 50_000_000
_RENT = 4_500_000
_LEAST_PAYOUT = 100_000


@dataclass(frozen=True)
class Restated:
    """A past balance that a back-dated correction has changed."""

    account: str
    as_of: date
    first_known_at: datetime


@dataclass(frozen=True)
class _Books:
    staff: Staff
    outside: Outside
    zone: ZoneInfo
    entry_ids: dict[str, str] = field(default_factory=dict)  # By order.

    def at(self, day: date, hour: int) -> datetime:
        return datetime.combine(day, time(hour), self.zone)


def book_past(staff: Staff, outside: Outside, days: list[date], zone: ZoneInfo) -> Restated:
    """Book each past day, and return the balance that a back-dated correction has changed."""
    books = _Books(staff, outside, zone)
    _pay_in_capital(books, days[0])
    mistaken_day = next(day for day in days[7:] if day.weekday() == MONDAY)
    for day, happenings in trade(days, zone).items():
        # The last days are left for today's payout run.
        if day.weekday() == FRIDAY and day < days[-3]:
            _pay_shops(books, day)
        _book_trade(books, happenings)
        if day.weekday() == TUESDAY:
            _sell_abroad(books, day)
        if day.day == 5:
            _pay_rent(books, day, twice=day.month == days[0].month)
        if day == mistaken_day:
            restated = _credit_the_wrong_shop(books, day)
    return restated


def book_settlements(finance: Client, outside: Outside, zone: ZoneInfo) -> None:
    """Book the provider's payouts of past days. Today's is left for reconciliation to book."""
    *earlier, _ = outside.settlements()
    events = [
        Event(
            id=settlement.id,
            type="cards.settled",
            effective_at=datetime.combine(settlement.day, time(6), zone),
            data={"payout": settlement.id, "amount": settlement.gross, "fee": settlement.fee},
        )
        for settlement in earlier
    ]
    _all_booked(finance.book_events(events))


def _book_trade(books: _Books, happenings: list[Happening]) -> None:
    checkout = books.staff.checkout
    events = [happening for happening in happenings if happening.type != "refund"]
    results = _all_booked(checkout.book_events([happening.event() for happening in events]))
    for event, entry in zip(events, results, strict=True):
        books.entry_ids[event.order] = entry.id
    for happening in happenings:
        if happening.type in ("order.paid", "gift_card.sold") and happening.amount:
            books.outside.cards.append(CardLine(happening.at, happening.order, happening.amount))
        elif happening.type == "refund" and happening.amount:
            checkout.refund(
                books.entry_ids[happening.order],
                amount=happening.amount,
                reason="The customer sent it back",
                effective_at=happening.at,
                idempotency_key=happening.key,
            )
            books.outside.cards.append(CardLine(happening.at, happening.order, -happening.amount))


def _pay_in_capital(books: _Books, day: date) -> None:
    books.staff.finance.post(
        legs(BANK, "capital", _CAPITAL),
        kind="capital",
        reference="share_issue_1",
        effective_at=books.at(day, 7),
    )
    books.outside.bank.append(BankLine(day, "share_issue_1", "RTGS SHARE CAPITAL", _CAPITAL))


def _pay_shops(books: _Books, day: date) -> None:
    finance, events = books.staff.finance, []
    balances = finance.balances([shop.account for shop in SHOPS])
    owed = {balance.account: balance.posted for balance in balances}
    for number, shop in enumerate(SHOPS, 1):
        if (amount := owed[shop.account]) < _LEAST_PAYOUT:
            continue
        payout = f"payout_{day:%m%d}_{number:02}"
        data = {"payout": payout, "shop": shop.id, "amount": amount}
        events.append(Event(id=payout, type="shop.paid", effective_at=books.at(day, 7), data=data))
        books.outside.bank.append(BankLine(day, payout, f"NEFT {shop.name.upper()}", -amount))
    if events:
        _all_booked(finance.book_events(events))


def _sell_abroad(books: _Books, day: date) -> None:
    """Book a sale in which the buyer pays dollars, and the shop is owed rupees."""
    chance = Random(day.toordinal())
    dollars, paise_a_dollar = chance.randint(120, 480), chance.randint(8350, 8480)
    paise = dollars * paise_a_dollar
    commission = paise // 10
    rate = f"{paise_a_dollar // 100}.{paise_a_dollar % 100:02}"
    books.staff.checkout.post(
        [
            Leg("bank:exports", dollars * 100, "USD"),
            Leg(chance.choice(SHOPS).account, commission - paise, "INR"),
            Leg(COMMISSION, -commission, "INR"),
        ],
        fx=Conversion("fx:USD", "fx:INR", rate, quote_id=f"quote_{day:%m%d}"),
        kind="export.paid",
        reference=f"export_{day:%m%d}",
        effective_at=books.at(day, 23),
    )


def _pay_rent(books: _Books, day: date, *, twice: bool) -> None:
    finance, invoice = books.staff.finance, f"rent_{day:%Y_%m}"

    def book(hour: int) -> Entry:
        rent = legs("expense:rent", BANK, _RENT)
        return finance.post(rent, kind="rent", reference=invoice, effective_at=books.at(day, hour))

    book(10)
    books.outside.bank.append(BankLine(day, invoice, "NEFT WAREHOUSE RENT", -_RENT))
    if twice:
        finance.reverse(
            book(15).id,
            "The invoice was entered twice",
            reason_code="duplicate",
            effective_at=books.at(day + timedelta(days=1), 7),
        )


def _credit_the_wrong_shop(books: _Books, day: date) -> Restated:
    """Book an order to the wrong shop, and then correct it as of the order's own time."""
    wrong, right = SHOPS[0], SHOPS[5]
    price, shops_part = 1_849_000, 1_664_100
    order = Happening(books.at(day, 23), "order.paid", "phone_order_31", price, wrong.id)
    _book_trade(books, [order])
    mistake = books.staff.finance.entry(books.entry_ids[order.order])
    books.staff.finance.post(
        legs(wrong.account, right.account, shops_part),
        corrects=mistake.id,
        reason=f"{right.name} sold it, and not {wrong.name}",
        reason_code="wrong_shop",
        kind="correction",
        reference=order.order,
        effective_at=order.at,
    )
    return Restated(wrong.account, day, mistake.created_at)


def _all_booked(results: Sequence[Booked | errors.BahiError]) -> list[Booked]:
    booked = []
    for result in results:
        if isinstance(result, errors.BahiError):
            raise result
        booked.append(result)
    return booked
