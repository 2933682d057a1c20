"""Works out the geometry of the console's pictures, which are stretched to fit their boxes."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from bahi.api.views import Leg
from bahi.domain.times import TICK

WIDTH, HEIGHT = 1000, 200
ROW = 56  # Pixels for each account of a flow, as in the stylesheet.

_THICKEST = 36


class Point(NamedTuple):
    """A balance at one moment."""

    at: datetime
    balance: int


class BalanceLine(NamedTuple):
    """The SVG paths and the scale of a balance's history."""

    path: str
    area: str
    zero: int
    low: int
    high: int


class Flow(NamedTuple):
    """The picture of an entry's money in one currency."""

    currency: str
    total: int
    debits: list[tuple[str, int]]
    credits: list[tuple[str, int]]
    height: int
    debit_ribbons: list[str]
    credit_ribbons: list[str]


def balance_line(points: Sequence[Point]) -> BalanceLine:
    """Draw a balance in steps, since it does not slope, on a scale that includes 0."""
    low = min(0, *(point.balance for point in points))
    high = max(0, *(point.balance for point in points))
    start, span = points[0].at, max(points[-1].at - points[0].at, TICK)

    def y(balance: int) -> int:
        return HEIGHT - (balance - low) * HEIGHT // max(high - low, 1)

    steps = "".join(f"H{(at - start) * WIDTH // span}V{y(balance)}" for at, balance in points[1:])
    path = f"M0 {y(points[0].balance)}{steps}H{WIDTH}"
    return BalanceLine(path, f"{path}V{y(0)}H0Z", y(0), low, high)


def bar_heights(counts: Sequence[int]) -> list[int]:
    """Return the height of each bar, rounded up so that any count above 0 shows."""
    most = max(1, *counts)
    return [-(-count * HEIGHT // most) for count in counts]


def flows(legs: Sequence[Leg]) -> list[Flow]:
    """Draw each currency's money, from the accounts that are debited to those that are credited."""
    by_currency: dict[str, dict[str, int]] = {}
    for leg in legs:
        net = by_currency.setdefault(leg.currency, {})
        net[leg.account] = net.get(leg.account, 0) + int(leg.amount)
    return [_flow(currency, net) for currency, net in by_currency.items() if any(net.values())]


def _flow(currency: str, net: dict[str, int]) -> Flow:
    debits = [(account, amount) for account, amount in net.items() if amount > 0]
    credits = [(account, -amount) for account, amount in net.items() if amount < 0]
    total = sum(amount for _, amount in debits)
    height = ROW * max(len(debits), len(credits))
    left = _ribbons([amount for _, amount in debits], height, edge=0)
    right = _ribbons([amount for _, amount in credits], height, edge=WIDTH)
    return Flow(currency, total, debits, credits, height, left, right)


def _ribbons(amounts: list[int], height: int, edge: int) -> list[str]:
    """Draw a ribbon from each account's row to the middle, where they form one trunk."""
    widths = [max(amount * _THICKEST // sum(amounts), 1) for amount in amounts]
    middle, bend = WIDTH // 2, (edge + WIDTH // 2) // 2
    row_top, trunk = (height - ROW * len(amounts)) // 2, (height - sum(widths)) // 2
    paths = []
    for width in widths:
        top = row_top + (ROW - width) // 2
        there = f"M{edge} {top}C{bend} {top} {bend} {trunk} {middle} {trunk}v{width}"
        back = f"C{bend} {trunk + width} {bend} {top + width} {edge} {top + width}Z"
        paths.append(there + back)
        row_top, trunk = row_top + ROW, trunk + width
    return paths
