"""Payments: providers"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, convert, to_builtins
from msgspec.structs import astuple

from bahi.api.decoding import CurrencyCode, Label, Name, Strict
from bahi.api.http.request_bodies import SignedBody
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.money import parse_currency
from bahi.features.payments.providers import messages, providers
from bahi.features.payments.providers.providers import Accounts, Providers, Setting
from bahi.ledger import Page

routes = Routes()

_MAX_CURRENCIES = 200
_MAX_DELAY_SECONDS = 366 * 86_400


class ProviderAccounts(Strict, kw_only=True):
    """The accounts on which a provider's payments in one currency are booked."""

    receivable: Annotated[Name, Meta(description="What the provider owes us")]
    fees: Annotated[Name, Meta(description="It takes each payment's `fee`")]
    suspense: Annotated[Name, Meta(description="For money that its own account will not take")]


class Provider(Strict, kw_only=True):
    """A payment provider's settings."""

    name: Label
    kind: Literal["stripe", "sandbox"]
    accounts: Annotated[dict[CurrencyCode, ProviderAccounts], Meta(max_length=_MAX_CURRENCIES)] = {}
    available_after: Annotated[
        int, Meta(ge=0, le=_MAX_DELAY_SECONDS, description="Seconds for which a sale is pending")
    ] = 0
    retired: Annotated[
        bool, Meta(description="It takes no new payments, and no payout run waits for its events")
    ] = False


class Received(Struct):
    """The answer to a webhook."""

    received: bool = True


@routes.add("POST", "/v1/providers", role="operator")
async def set_provider(call: Call, body: Provider) -> Provider:
    """Add a provider, or replace its settings. Its keys are in each server's environment."""
    accounts = {
        parse_currency(currency, "a key of accounts"): Accounts(
            *(parse_name(name, f"an account in {currency}") for name in astuple(names))
        )
        for currency, names in body.accounts.items()
    }
    setting = Setting(body.kind, accounts, body.available_after, True if body.retired else UNSET)
    call.replayed = await providers.set_provider(
        call.books, call.caller, call.key, body.name, setting
    )
    return body


@routes.add("GET", "/v1/providers")
async def list_providers(call: Call) -> Page[Provider]:
    """List the providers."""
    settings = await providers.list_all(call.books, call.caller)
    return Page([_provider(name, setting) for name, setting in settings.items()], None)


@routes.add("POST", "/v1/providers/{id}/webhook", role="reader", public=True)
async def receive_webhook(call: Call, id: str, body: SignedBody) -> Received:
    """Receive a provider's event. Its signature takes the place of an API key."""
    await messages.receive(call.books, call.use(Providers), id, body.content, body.headers)
    return Received()


def _provider(name: str, setting: Setting) -> Provider:
    return convert(to_builtins(setting) | {"name": name}, Provider)
