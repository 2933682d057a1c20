"""The options of every command that talks to a server, and the ledger's own formats."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import httpx
from cyclopts import Group, Parameter

from bahi.cli import arguments
from bahi.cli.arguments import UsageError
from bahi.client import Client, Leg
from bahi.client.errors import NotFound, Unavailable
from bahi.client.session import DEFAULT_URL
from bahi.domain.money import Currency, format_amount
from bahi.domain.templating.placeholders import matched
from bahi.server.address import RUN_HEADER, find_server
from bahi.server.folder import ADMIN_KEY_FILE, data_folder, read_note

_RETRY_SECONDS = 3

CONNECTION = Group("Connection and output", sort_key=1)


class Figure(str):
    """A number that has been formatted. A table aligns it on the right."""


@Parameter(name="*", group=CONNECTION)
@dataclass(frozen=True, kw_only=True)
class Remote:
    """The server that a command talks to, and how to read and show its amounts and times."""

    url: Annotated[str | None, Parameter(env_var="BAHI_URL")] = None
    "The server's URL. Default: the one that runs on the data folder."
    api_key: Annotated[str | None, Parameter(env_var="BAHI_API_KEY")] = None
    "The API key. Default: the local server's admin key."
    data: Annotated[Path | None, Parameter(env_var="BAHI_DATA")] = None
    "The data folder of a local server."
    json: Annotated[bool, Parameter(env_var="BAHI_JSON")] = False
    "Print JSON, with amounts in minor units."

    @cached_property
    def client(self) -> Client:
        """A client of the server that the options name, or else of the data folder's."""
        data = data_folder(self.data)
        try:
            local = find_server(data)
        except OSError as error:
            if not self.url:
                raise UsageError(f"cannot read {data}: {error.strerror}; set BAHI_URL") from None
            local = None
        local_url = local.url if local else None
        if not self.url and not local_url and (self.data or not self.api_key):
            raise UsageError(f"no server runs on {data}: start `bahi serve`, or set BAHI_URL")
        url = self.url or local_url or DEFAULT_URL
        if not url.startswith(("http://", "https://")):
            raise UsageError("BAHI_URL must start with http:// or https://")
        api_key = self.api_key or os.environ.get("BAHI_ADMIN_KEY")
        is_local = url.rstrip("/").replace("//localhost:", "//127.0.0.1:") == local_url
        # The saved key goes to the server that it belongs to, and to no other.
        if is_local and not api_key:
            api_key = read_note(data, ADMIN_KEY_FILE)
        check = partial(_address_to_folders_server, data, local_url) if is_local else None
        if not api_key:
            raise UsageError(f"set BAHI_API_KEY to a key of the server at {url}")
        try:
            return Client(
                url, api_key, timeout_s=90, deadline_s=_RETRY_SECONDS, before_request=check
            )
        except (httpx.InvalidURL, UnicodeError):
            raise UsageError("BAHI_URL is not a URL, or BAHI_API_KEY is not ASCII") from None

    def writer(self, dry_run: bool) -> Client:
        """Return the client, or for a dry run one that stores nothing."""
        return self.client.dry_run() if dry_run else self.client

    @cached_property
    def currencies(self) -> dict[str, Currency]:
        """The ledger's currencies, by code."""
        return {
            currency.code: Currency(currency.code, currency.scale)
            for currency in self.client.currencies()
        }

    @cached_property
    def zone(self) -> ZoneInfo:
        """The ledger's time zone."""
        return ZoneInfo(self.client.ledger().timezone)

    def money(self, amount: int | None, currency: str) -> Figure:
        """Format minor units as a decimal, such as 1,249.50. None is blank."""
        scale = self.currencies[currency].scale
        return Figure("" if amount is None else format_amount(amount, scale, grouped=True))

    def amounts(self, by_currency: Mapping[str, int]) -> Figure:
        """Format amounts of several currencies, each with its code."""
        shown = (f"{self.money(amount, code)} {code}" for code, amount in by_currency.items())
        return Figure(", ".join(shown))

    def time(self, instant: datetime | None) -> str:
        """Format a time in the ledger's zone. None is blank."""
        return instant.astimezone(self.zone).isoformat(" ", "seconds") if instant else ""

    def currency(self, code: str) -> Currency:
        """Return the currency that the user has named."""
        if code not in self.currencies:
            raise UsageError(f"there is no currency {code}; see `bahi currencies list`")
        return self.currencies[code]

    def amount(self, text: str, currency: str) -> int:
        """Parse a decimal amount of a currency into minor units."""
        return arguments.minor_units(text, currency, self.currency(currency).scale)

    def leg(self, text: str) -> Leg:
        """Parse ACCOUNT=AMOUNT into a posting in the account's currency."""
        name, amount = arguments.pair(text, "ACCOUNT=AMOUNT")
        currency = self.currency_of(name)
        return Leg(name, self.amount(amount, currency), currency)

    def currency_of(self, account: str) -> str:
        """Return an account's currency, even if the chart will open it only on its first use."""
        try:
            return self.client.account(account).currency
        except NotFound:
            for pattern in self.client.chart().accounts:
                if (values := matched(pattern["name"], account)) is not None:
                    return str(pattern["currency"]).format_map(values)
            raise


def _address_to_folders_server(data: Path, url: str | None, request: httpx.Request) -> None:
    """Mark a request as meant for the data folder's server, or stop it if that has gone.

    This is done for each request, since a long command can outlive the server that it found.
    """
    server = find_server(data)
    if server is None or server.url != url:
        raise Unavailable(f"the server of {data} no longer runs at {url}")
    request.headers[RUN_HEADER] = server.run


REMOTE = Remote()
