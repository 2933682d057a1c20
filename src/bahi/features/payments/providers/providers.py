"""Keeps providers' settings, which are in the journal, and adapters, whose secrets are not."""

import asyncio
import os
import re
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from hashlib import sha256
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_every_account,
    require_role_everywhere,
)
from bahi.domain.errors import invalid, invalid_field, quoted
from bahi.domain.text import RESERVED_KEY_PREFIX
from bahi.features.payments.providers.interface import Provider
from bahi.ledger import Books
from bahi.storage.postgres.connections import StartupError
from bahi.workflow import bookings, requests, settings_records
from bahi.workflow.circuit_breaker import NoAnswer, check_private

SANDBOX = "sandbox"
NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")

_ACTION = "provider.set"
_OTHER_SCALES = {"ISK", "MGA", "UGX"}  # Stripe's minor units are not those of ISO 4217.


class Accounts(Struct, frozen=True):
    """The accounts on which a provider's payments in one currency are booked."""

    receivable: str  # What the provider owes us.
    fees: str  # Our own, which we take from each payment.
    suspense: str  # For money that has moved, and that its own account will not take.


class Setting(Struct, frozen=True):
    """A provider's settings. It is a stored format."""

    kind: Literal["stripe", "sandbox"]
    accounts: dict[str, Accounts] = {}  # By currency.
    available_after: int = 0  # Seconds.
    # It is stored only if it is set, since a setting's stored form is in its key's fingerprint.
    retired: Literal[True] | UnsetType = UNSET

    @property
    def is_retired(self) -> bool:
        """Whether the provider takes no new payments."""
        return self.retired is True


async def settings(books: Books) -> dict[str, Setting]:
    """Return every provider's settings, by name."""
    return await settings_records.latest(books, _ACTION, Setting)


async def in_use(books: Books) -> list[str]:
    """Return the names of the providers that are not retired."""
    return [name for name, setting in (await settings(books)).items() if not setting.is_retired]


async def retired(books: Books) -> list[str]:
    """Return the names of the retired providers."""
    return [name for name, setting in (await settings(books)).items() if setting.is_retired]


async def list_all(books: Books, caller: Caller) -> dict[str, Setting]:
    """Return every provider's settings, to a caller who may reach every account."""
    require_every_account(caller, "reading providers")
    return await settings(books)


async def set_provider(
    books: Books, caller: Caller, key: str | None, name: str, setting: Setting
) -> bool:
    """Check and store a provider's settings. Return True if this was a replay."""
    require_role_everywhere(caller, "operator", "setting a provider")
    if not NAME.fullmatch(name):
        raise invalid("name must be up to 40 small letters, digits and _, and start with a letter")
    if (name == SANDBOX) != (setting.kind == SANDBOX):
        raise invalid("only the provider named sandbox is of the kind sandbox")
    if (name == SANDBOX) != await is_sandbox(books):
        raise invalid("a ledger has real providers, or has been served with --sandbox: never both")
    if name != SANDBOX and not setting.accounts:
        raise invalid_field("accounts", "must name those of at least one currency")
    for currency, accounts in setting.accounts.items():
        if setting.kind == "stripe" and currency in _OTHER_SCALES:
            raise invalid(f"Stripe counts {currency} in other units than the ledger does")
        names = [accounts.receivable, accounts.fees, accounts.suspense]
        await bookings.check_accounts(books, names, currency)
    await requests.check_four_eyes(books, caller, unless="settings")
    record = settings_records.new("settings", _ACTION, name, setting)
    return await settings_records.store(books, caller, record, key)


async def is_sandbox(books: Books) -> bool:
    """Return True if this ledger has ever been served with --sandbox."""
    return SANDBOX in await settings(books)


async def mark_as_sandbox(books: Books) -> None:
    """Mark the ledger as a sandbox for good, so that made-up and real money never meet in it."""
    known = await settings(books)
    if real := known.keys() - {SANDBOX}:
        raise StartupError(f"--sandbox is refused: this ledger has the real provider {min(real)}")
    if not known:
        record = settings_records.new("settings", _ACTION, SANDBOX, Setting("sandbox"))
        await settings_records.store(books, LEDGER, record, f"{RESERVED_KEY_PREFIX}{SANDBOX}")


def sandbox_webhook_secret(books: Books) -> str:
    """Return the secret with which this ledger's simulated provider signs its webhooks."""
    return "whsec_" + sha256(b"sandbox" + books.id).hexdigest()


class SandboxAccess(Struct, frozen=True):
    """Where this process's simulated provider listens, and its API key."""

    url: str
    secret: str


class Providers:
    """One server's adapters. With a sandbox it has that one alone, and so reaches only loopback."""

    def __init__(self, sandbox: SandboxAccess | None = None) -> None:
        self._sandbox = sandbox
        self._adapters: dict[str, Provider] = {}
        self._readings: dict[str, asyncio.Task[None]] = {}
        self.caught_up: set[str] = set()  # Those whose events this server has read since it began.

    async def read_events(self, name: str, read: Callable[[], Coroutine[None, None, None]]) -> None:
        """Join the reading that is under way, or start one. It goes on if its caller gives up."""
        if name not in self._readings or self._readings[name].done():
            # In a context of its own, since what it writes is no effect of any one request.
            self._readings[name] = asyncio.create_task(read(), context=Context())
            self._readings[name].add_done_callback(partial(self._note_reading, name))
        await asyncio.shield(self._readings[name])

    def _note_reading(self, name: str, reading: asyncio.Task[None]) -> None:
        if not reading.cancelled() and not reading.exception():
            self.caught_up.add(name)

    async def aclose(self) -> None:
        """Stop the readings, and close the adapters."""
        for reading in self._readings.values():
            reading.cancel()
        for adapter in self._adapters.values():
            await adapter.aclose()

    def adapter(self, books: Books, name: str) -> Provider:
        """Return a provider's adapter. Raise NoAnswer if this server cannot reach it."""
        if name not in self._adapters:
            access = self._access(books, name)
            from bahi.features.payments.providers.stripe import Stripe  # Its library is large.

            self._adapters[name] = Stripe(name, *access)
        return self._adapters[name]

    def _access(self, books: Books, name: str) -> tuple[str, str, str]:
        if self._sandbox and name == SANDBOX:
            url = f"{self._sandbox.url}/stripe"
            return url, self._sandbox.secret, sandbox_webhook_secret(books)
        if self._sandbox or name == SANDBOX:
            how = "with" if self._sandbox else "without"
            raise NoAnswer(f"a server {how} --sandbox cannot reach the provider {quoted(name)}")
        # The URL has no default and is not a setting, so only the key's holder says where it goes.
        variables = [
            f"BAHI_PROVIDER_{name.upper()}_{suffix}" for suffix in ("URL", "KEY", "WEBHOOK_SECRET")
        ]
        if missing := [variable for variable in variables if not os.environ.get(variable)]:
            raise NoAnswer(f"this server was started without {', '.join(missing)}")
        url, key, webhook_secret = (os.environ[variable] for variable in variables)
        check_private(url, variables[0])
        return url.rstrip("/"), key, webhook_secret
