"""What customers did on each past day. The same dates always give the same trade."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import count
from random import Random
from zoneinfo import ZoneInfo

from bahi.client.events import Event
from bahi.demo.market import SHOPS, Shop

_SATURDAY = 5


@dataclass(frozen=True)
class Happening:
    """An event of the chart, or the refund of an order."""

    at: datetime
    type: str
    order: str
    amount: int | None = None
    shop: str | None = None
    card: str | None = None

    @property
    def key(self) -> str:
        """The idempotency key."""
        return f"{self.order}:{self.type}"

    def event(self) -> Event:
        """Return this as an event for the chart's template of its type."""
        named = {"order": self.order, "amount": self.amount, "shop": self.shop, "card": self.card}
        data = {name: value for name, value in named.items() if value is not None}
        return Event(id=self.key, type=self.type, effective_at=self.at, data=data)


def past_days(today: date) -> list[date]:
    """Return the days from the first of last month to yesterday."""
    first = last_month_end(today).replace(day=1)
    return [first + timedelta(days=number) for number in range((today - first).days)]


def last_month_end(today: date) -> date:
    """Return the last day of the month before."""
    return today.replace(day=1) - timedelta(days=1)


def trade(days: list[date], zone: ZoneInfo) -> dict[date, list[Happening]]:
    """Return what customers did on each of these days.

    What would come after the last day is left out, so the latest holds stay open.
    """
    chance = Random(days[0].toordinal())
    orders = (f"order_{number}" for number in count(10_001))
    happenings: list[Happening] = []
    for age, day in enumerate(days):
        busy = 14 + age // 5 + (8 if day.weekday() >= _SATURDAY else 0)
        times = [_time_on(day, zone, chance) for _ in range(busy + chance.randint(0, 8))]
        for place, at in enumerate(sorted(times)):
            if place == 0:
                happenings += _gift(at, orders, f"{7001 + age}", chance)
            else:
                happenings += _order(at, next(orders), chance)
    happenings.sort(key=lambda happening: happening.at)
    return {
        day: [happening for happening in happenings if happening.at.date() == day] for day in days
    }


def _order(at: datetime, order: str, chance: Random) -> Iterator[Happening]:
    shop = _shop(chance)
    price = shop.price(chance)
    yield Happening(at, "order.paid", order, price, shop.id)
    if chance.randrange(25) == 0:
        refunded = chance.choice([price, price, price // 2])
        yield Happening(at + timedelta(days=chance.randint(1, 6)), "refund", order, refunded)


def _gift(at: datetime, orders: Iterator[str], card: str, chance: Random) -> Iterator[Happening]:
    shop = _shop(chance)
    price = shop.price(chance)
    worth = (price // 50_000 + 1) * 50_000  # The next 500 rupees.
    yield Happening(at, "gift_card.sold", next(orders), worth, card=card)

    order, placed = next(orders), at + timedelta(minutes=chance.randint(5, 50))
    yield Happening(placed, "gift_order.placed", order, price, shop.id, card)
    ending = "gift_order.cancelled" if chance.randrange(8) == 0 else "gift_order.shipped"
    yield Happening(placed + timedelta(days=chance.randint(2, 5)), ending, order)


def _shop(chance: Random) -> Shop:
    return chance.choices(SHOPS, [shop.popularity for shop in SHOPS])[0]


def _time_on(day: date, zone: ZoneInfo, chance: Random) -> datetime:
    opening = datetime.combine(day, time(8), zone)
    return opening + timedelta(seconds=chance.randrange(15 * 3600))
