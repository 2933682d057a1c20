"""Starts everything that `bahi serve` runs in order, and stops it in reverse."""

import asyncio
import os
import resource
import signal
from contextlib import AsyncExitStack
from dataclasses import replace

import structlog

from bahi.api.whole_server import WholeServer
from bahi.features.banking import settings as bank_settings
from bahi.features.payments.providers.providers import (
    is_sandbox,
    mark_as_sandbox,
)
from bahi.ledger import Books, Ledger, Sites
from bahi.ledger.access.api_keys import new_secret
from bahi.ledger.access.first_admin_key import register_admin_key
from bahi.ledger.setup.databases import Identity, prepare_sandbox, reach
from bahi.ledger.shard import Options
from bahi.server import identity, jobs, wiring
from bahi.server.databases import opened
from bahi.server.endpoints import announce, check_free, choose_endpoints
from bahi.server.folder import ADMIN_KEY_FILE, data_folder, read_note, write_once
from bahi.server.listener import listening
from bahi.server.processes.sizing import count_fronts
from bahi.server.processes.supervisor import start_processes
from bahi.server.settings import Settings, check_settings, vault_of
from bahi.server.traces import start_tracing
from bahi.storage.embedded import supervisor
from bahi.storage.postgres.connections import StartupError, Unreachable

_WAIT_SECONDS = 2

log = structlog.get_logger()


async def run_server(settings: Settings) -> None:
    """Start the server, and serve until a signal stops it."""
    check_settings(settings)
    _allow_open_files()
    # With its own allocator, Arrow holds some 35 MB more while it seals.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    stop = asyncio.Event()
    async with AsyncExitStack() as stack:
        starting = asyncio.create_task(_start(stack, settings, stop))

        def on_signal() -> None:
            if not stop.is_set():
                starting.cancel()  # It may be waiting for a download, or to migrate.
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGTERM:
                asyncio.get_running_loop().add_signal_handler(number, on_signal)
        await asyncio.wait([starting])
        if not starting.cancelled():
            starting.result()
            await stop.wait()
    log.info("stopped")


async def _start(stack: AsyncExitStack, settings: Settings, stop: asyncio.Event) -> None:
    start_tracing(stack)
    vault = vault_of(settings)
    publish = jobs.kafka_publisher(settings)
    files = identity.Files(
        settings.data,
        vault,
        settings.databases.is_embedded(),
        signs=not settings.without_seals,
        lost_key=settings.lost_key,
    )
    if files.is_embedded:
        stack.enter_context(supervisor.only_server(settings.data))
    check_free(settings.host, settings.port)  # Before the slow steps, and again after them.
    if files.is_embedded:
        await asyncio.to_thread(identity.check_before_embedded_database, files)
        await stack.enter_async_context(supervisor.embedded_postgres(settings.data))

    sites = settings.databases.sites(settings.data)
    options = replace(settings.options, vault=vault)
    first_opening = await stack.enter_async_context(AsyncExitStack())
    ledger, key_hint = await _open_ledger(first_opening, settings, sites, options, files)
    books = ledger.last_known
    if settings.sandbox:
        await _make_sandbox(books)
    fronts = await count_fronts(settings, sites, books)
    endpoints = choose_endpoints(stack, settings, is_shared=fronts > 1)
    if fronts > 1:
        await first_opening.aclose()  # From here on, only the writing processes write.
        await start_processes(
            stack, settings, sites, Identity(books.id, books.zone), endpoints, fronts
        )
    else:
        services = await wiring.open_services(stack, settings, ledger, sites, stop, WholeServer())
        jobs.start_watches(stack, ledger, sites)
        if settings.role != "api":
            jobs.start_background_work(stack, settings, ledger, sites, services, publish)
        await stack.enter_async_context(listening(ledger, services, settings, endpoints))
    wiring.tune_collector()
    await announce(stack, settings, endpoints, key_hint)


async def _open_ledger(
    stack: AsyncExitStack, settings: Settings, sites: Sites, options: Options, files: identity.Files
) -> tuple[Ledger, str]:
    """Open the ledger, and return it with a hint about keys. Wait while its database is away."""
    # At a first start, a wrong URL is the likelier cause, so that is reported at once.
    is_patient = identity.is_bound(settings.data)
    while True:
        try:
            if is_patient:
                await reach(sites, sites.first)
            async with AsyncExitStack() as attempt:
                opening = opened(
                    attempt, sites, options, settings.timezone, settings.shards, server=files
                )
                async with opening as (ledger, _):
                    key_hint = await _admit_first_key(ledger.last_known, settings)
                await stack.enter_async_context(attempt.pop_all())
                return ledger, key_hint
        except Unreachable as error:
            if not is_patient:
                raise
            log.warning("waiting_for_database", cause=str(error))
            await asyncio.sleep(_WAIT_SECONDS)


async def _make_sandbox(books: Books) -> None:
    """Mark the ledger as a sandbox for good, unless it has real books."""
    if await bank_settings.find(books) and not await is_sandbox(books):
        raise StartupError("--sandbox is refused: this ledger has a real bank")
    await mark_as_sandbox(books)
    if url := books.options.sandbox_database:
        await prepare_sandbox(url)
    print("This is a sandbox: its provider and bank are simulated, and move no real money.")


def _allow_open_files() -> None:
    """Raise the limit on files, or callers could take those that the database needs."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def _admit_first_key(books: Books, settings: Settings) -> str:
    """Return a sentence on how to authenticate. The key itself is never printed."""
    path = settings.data / ADMIN_KEY_FILE
    if settings.admin_key:
        await register_admin_key(books, settings.admin_key)
        return "Use BAHI_ADMIN_KEY, or a key that it issued, as BAHI_API_KEY."
    if await books.keyring.is_empty():
        write_once(path, new_secret())  # First, so that no key exists which nobody knows.
        await register_admin_key(books, read_note(settings.data, ADMIN_KEY_FILE) or new_secret())
    if not path.exists():
        return "Use an existing key as BAHI_API_KEY, or start with BAHI_ADMIN_KEY to add one."
    proviso = "" if settings.data == data_folder(None) else " if BAHI_DATA names that folder"
    return (
        f"The admin key is in {path}, where `bahi` commands find it{proviso}. "
        f"Other clients send it as `Authorization: Bearer KEY`."
    )
