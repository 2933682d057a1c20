"""Monitors"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from bahi.api import views
from bahi.api.decoding import Amount, Name, PageQuery, Strict
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.money import parse_amount
from bahi.features.monitors import monitors
from bahi.features.monitors.monitors import BalanceName, Direction, Status, Threshold

routes = Routes()


class NewMonitor(Strict, kw_only=True):
    account: Name
    balance: BalanceName = "available"
    direction: Direction
    threshold: Annotated[Amount, Meta(description="On the normal side. To equal it is not past it")]


class MonitorsQuery(PageQuery, kw_only=True):
    prefix: Name | None = None


class Monitor(Struct):
    id: str
    account: str
    currency: str
    balance: BalanceName
    direction: Direction
    threshold: views.Amount
    status: Status
    created_at: datetime
    created_by: str
    removed_at: datetime | None
    removed_by: str | None


@routes.add("POST", "/v1/monitors", role="operator", noted="monitor.added")
async def add_monitor(call: Call, body: NewMonitor) -> Monitor:
    """Have the feed tell when a balance crosses a threshold. Asking again gives the same one."""
    account = parse_name(body.account, "account")
    threshold = parse_amount(body.threshold, "threshold")
    wanted = Threshold(account, body.balance, body.direction, threshold)
    return _monitor(await monitors.add_monitor(call.books, call.caller, wanted))


@routes.add("GET", "/v1/monitors")
async def list_monitors(call: Call, query: MonitorsQuery) -> views.Page[Monitor]:
    """List monitors, oldest first."""
    prefix = query.prefix and parse_name(query.prefix, "prefix")
    page = await monitors.list_monitors(call.books, call.caller, prefix, query.paging)
    return views.page_of(page, _monitor)


@routes.add("DELETE", "/v1/monitors/{id}", role="operator", noted="monitor.removed")
async def remove_monitor(call: Call, id: str) -> Monitor:
    """Stop a monitor."""
    return _monitor(await monitors.remove_monitor(call.books, call.caller, id))


def _monitor(monitor: monitors.Monitor) -> Monitor:
    watches = monitor.watches
    return Monitor(
        id=monitor.id,
        account=watches.account,
        currency=monitor.currency,
        balance=watches.balance,
        direction=watches.direction,
        threshold=views.amount(watches.threshold),
        status=monitor.status,
        created_at=monitor.created_at,
        created_by=monitor.created_by,
        removed_at=monitor.removed_at,
        removed_by=monitor.removed_by,
    )
