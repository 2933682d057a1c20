"""Banking: settings, interest and the end of the day"""

from typing import Annotated

from msgspec import Meta

from bahi.api import views
from bahi.api.decoding import Name, Strict
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.domain.accounts import parse_name
from bahi.features.banking.closures import closures
from bahi.features.banking.closures.closures import AccountClosure

routes = Routes()


class NewClosure(Strict, kw_only=True):
    """Where a closed account's money goes."""

    to: Annotated[Name, Meta(description="The account that takes what is left")]


@routes.add("POST", "/v1/accounts/{name}/close", role="operator")
async def close_account(call: Call, name: str, body: NewClosure) -> AccountClosure:
    """Pay a customer's interest, move what is left to `to`, close, and end its schedules."""
    answer = closures.close(call.books, call.caller, call.key, name, parse_name(body.to, "to"))
    return views.shown(await answered(call, answer))


@routes.add("GET", "/v1/accounts/{name}/closure")
async def get_closure(call: Call, name: str) -> AccountClosure:
    """Read how far an account's latest closure has come, and what it paid."""
    return views.shown(await closures.get_latest(call.books, call.caller, name))
