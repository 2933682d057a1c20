"""Makes the services that routes and background jobs use, in each process that runs either."""

import asyncio
import gc
from contextlib import AsyncExitStack
from functools import partial

from bahi.api.routing import Services
from bahi.api.whole_server import WholeServer
from bahi.features.audit.auditor import Auditor, open_auditor
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.payments.providers.providers import Providers, SandboxAccess
from bahi.ledger import Ledger, Sites
from bahi.sandbox.provider import api as sandbox_api
from bahi.sandbox.server import Sandbox, open_sandbox
from bahi.server.features import FEATURES
from bahi.server.settings import Settings


async def open_services(
    stack: AsyncExitStack,
    settings: Settings,
    ledger: Ledger,
    sites: Sites,
    stopping: asyncio.Event,
    whole_server: WholeServer,
) -> Services:
    """Open the services, for as long as `stack`."""
    services = Services(
        stopping,
        settings.allow_private_webhooks,
        idle_seconds=settings.idle_seconds,
        features=FEATURES,
    )
    options = ledger.last_known.options
    assert options.vault
    auditor = await stack.enter_async_context(
        open_auditor(sites, settings.data, options.vault, require_standby=options.require_standby)
    )
    providers = await _open_sandbox(stack, ledger, services) if settings.sandbox else Providers()
    fraud_check = FraudCheck()
    stack.push_async_callback(providers.aclose)
    stack.push_async_callback(fraud_check.aclose)
    services.provided |= {
        Auditor: auditor,
        Providers: providers,
        FraudCheck: fraud_check,
        WholeServer: whole_server,
    }
    return services


def tune_collector() -> None:
    """Spare the garbage collector needless work. Call this once a process has started."""
    gc.freeze()  # What start-up made lives for ever, so the collector need not walk it again.
    gc.set_threshold(50_000)  # Nor what one batch makes and drops.


async def _open_sandbox(stack: AsyncExitStack, ledger: Ledger, services: Services) -> Providers:
    """Start the simulated parties, and return adapters that reach them alone."""
    sandbox = services.provided[Sandbox] = await stack.enter_async_context(open_sandbox())
    sandbox.parties["stripe"] = partial(sandbox_api.answer, ledger)
    return Providers(SandboxAccess(sandbox.url, sandbox.secret))
