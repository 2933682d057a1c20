"""Monitors"""

from typing import Annotated

from msgspec import Meta

from bahi.api import views
from bahi.api.decoding import Amount, Name, PageQuery, Strict
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.money import parse_amount
from bahi.features.monitors import monitors
from bahi.features.monitors.monitors import BalanceName, Direction, Monitor, Threshold
from bahi.ledger import Page

routes = Routes()


class NewMonitor(Strict, kw_only=True):
    account: Name
    balance: BalanceName = "available"
    direction: Direction
    threshold: Annotated[Amount, Meta(description="On the normal side. To equal it is not past it")]


class MonitorsQuery(PageQuery, kw_only=True):
    prefix: Name | None = None


@routes.add("POST", "/v1/monitors", role="operator", noted="monitor.added")
async def add_monitor(call: Call, body: NewMonitor) -> Monitor:
    """Have the feed tell when a balance crosses a threshold. Asking again gives the same one."""
    account = parse_name(body.account, "account")
    threshold = parse_amount(body.threshold, "threshold")
    wanted = Threshold(account, body.balance, body.direction, threshold)
    return views.shown(await monitors.add_monitor(call.books, call.caller, wanted))


@routes.add("GET", "/v1/monitors")
async def list_monitors(call: Call, query: MonitorsQuery) -> Page[Monitor]:
    """List monitors, oldest first."""
    prefix = query.prefix and parse_name(query.prefix, "prefix")
    return views.shown(await monitors.list_monitors(call.books, call.caller, prefix, query.paging))


@routes.add("DELETE", "/v1/monitors/{id}", role="operator", noted="monitor.removed")
async def remove_monitor(call: Call, id: str) -> Monitor:
    """Stop a monitor."""
    return views.shown(await monitors.remove_monitor(call.books, call.caller, id))
