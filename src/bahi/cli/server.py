"""Everything that `bahi serve` runs, started in order and stopped in reverse."""

import asyncio
import gc
import os
import re
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import prometheus_client
import structlog
from granian.constants import Interfaces
from granian.server.embed import Server

from bahi.api.app import App
from bahi.api.event_views import render
from bahi.api.request_log import RequestLog
from bahi.api.routing import Door
from bahi.api.traced import traced
from bahi.audit.auditor import Auditor, open_auditor
from bahi.audit.pruning import run_pruning
from bahi.audit.sealing import run_sealing
from bahi.audit.watching import check_now, run_checks
from bahi.banking import settings as bank_settings
from bahi.banking.jobs import run_banking
from bahi.books.admitting import admit_admin
from bahi.books.api_keys import new_secret
from bahi.books.background import run_background
from bahi.books.ledger import Books, Ledger
from bahi.books.preparing import check_timezone
from bahi.books.sandbox import open_sandbox
from bahi.books.shard import Options
from bahi.books.tasks import start_watched
from bahi.cli.folder import ADMIN_KEY_FILE, URL_FILE, data_folder, read_note, write_once
from bahi.cli.opening import Databases, opened
from bahi.cli.traces import start_tracing
from bahi.console.app import Console, is_for_console
from bahi.payments.jobs import run_payments
from bahi.payments.providers import Providers, is_sandbox, mark_as_sandbox
from bahi.payments.sandbox import api as sandbox_api
from bahi.reconciliation.running import run_reconciliation
from bahi.storage import embedded
from bahi.storage.connections import StartupError, describe
from bahi.storage.vault import open_vault
from bahi.streams.couriers import run_webhooks
from bahi.streams.kafka import read_properties
from bahi.streams.monitors import run_monitors

_DRAIN_SECONDS = 20
_MAX_CONNECTIONS = 4096

log = structlog.get_logger()


@dataclass(frozen=True)
class Settings:
    data: Path
    databases: Databases
    options: Options
    shards: int | None
    host: str
    port: int
    grpc_port: int | None
    timezone: str | None
    admin_key: str | None
    key_retention: timedelta | None
    allow_private_webhooks: bool
    kafka_topic: str | None
    kafka_config: Path | None
    vault: str | None
    vault_lock_days: int
    seal_interval: timedelta
    hot_window: timedelta | None  # None: nothing is pruned.
    role: Literal["all", "api", "worker"]
    sandbox: bool
    log_requests: bool


async def run_server(settings: Settings) -> None:
    _check(settings)
    _allow_open_files()
    # With its own allocator, Arrow holds some 35 MB more while it seals.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    stop = asyncio.Event()
    door = Door(stop, settings.allow_private_webhooks)
    async with AsyncExitStack() as stack:
        starting = asyncio.create_task(_start(stack, settings, door))

        def on_signal() -> None:
            if not stop.is_set():
                starting.cancel()  # It may be waiting for a download, or to migrate.
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGTERM:
                asyncio.get_running_loop().add_signal_handler(number, on_signal)
        await asyncio.wait([starting])
        if not starting.cancelled():
            ledger, key_hint = starting.result()
            await _listen(ledger, door, settings, key_hint)
    log.info("stopped")


async def _start(stack: AsyncExitStack, settings: Settings, door: Door) -> tuple[Ledger, str]:
    start_tracing(stack)
    vault = open_vault(settings.data, settings.vault, settings.vault_lock_days)
    publish = _publisher(settings)
    is_embedded = settings.databases.is_embedded()
    if is_embedded:
        stack.enter_context(embedded.only_server(settings.data))
    _free_address(settings.host, settings.port)  # Before the slow steps, and again after them.
    if is_embedded:
        await stack.enter_async_context(embedded.embedded_postgres(settings.data))

    sites = settings.databases.sites(settings.data)
    options = replace(settings.options, vault=vault)
    async with opened(stack, sites, options, settings.timezone, settings.shards) as (ledger, _):
        key_hint = await _admit_first_key(ledger.last_known, settings)
    auditor = door.auditor = await stack.enter_async_context(
        open_auditor(sites, settings.data, vault, require_standby=settings.options.require_standby)
    )
    if settings.sandbox:
        await _open_sandbox(stack, ledger, door)
    stack.push_async_callback(door.providers.aclose)
    stack.push_async_callback(door.fraud_check.aclose)
    if settings.role != "api":
        faults = partial(_faults, auditor)
        _run_beside(
            stack, run_banking(ledger, door.fraud_check, faults, in_sandbox=settings.sandbox)
        )
        _run_beside(stack, run_payments(ledger, door.providers))
        if settings.sandbox:
            _run_beside(stack, sandbox_api.run_webhooks(ledger, door.providers))
        _run_beside(stack, run_checks(ledger, auditor))
        _run_beside(stack, run_sealing(ledger, auditor, settings.seal_interval))
        if settings.hot_window is not None:
            _run_beside(stack, run_pruning(ledger, auditor, sites, settings.hot_window))
        _run_beside(stack, run_background(ledger, settings.key_retention))
        _run_beside(stack, run_monitors(ledger))
        _run_beside(stack, run_reconciliation(ledger))
        allow_private = settings.allow_private_webhooks
        _run_beside(stack, run_webhooks(ledger, render, allow_private=allow_private))
        if publish:
            _run_beside(stack, publish(ledger))
    if settings.grpc_port is not None and settings.role != "worker":
        from bahi.rpc.server import serving_grpc

        grpc = serving_grpc(ledger, *_free_address(settings.host, settings.grpc_port))
        print(f"Its gRPC door is at {await stack.enter_async_context(grpc)}", flush=True)
    return ledger, key_hint


async def _faults(auditor: Auditor, books: Books) -> list[str]:
    found = await check_now(books, auditor)
    return [f"{it.check}: {it.detail}" for it in found if it.level == "fault"]


async def _open_sandbox(stack: AsyncExitStack, ledger: Ledger, door: Door) -> None:
    books = ledger.last_known
    if await bank_settings.find(books) and not await is_sandbox(books):
        raise StartupError("--sandbox is refused: this ledger has a real bank")
    await mark_as_sandbox(books)
    door.sandbox = await stack.enter_async_context(open_sandbox())
    door.sandbox.parties["stripe"] = partial(sandbox_api.answer, ledger)
    door.providers = Providers(door.sandbox)
    print("This is a sandbox: its provider and bank are simulated, and move no real money.")


def _publisher(settings: Settings) -> Callable[[Ledger], Coroutine[None, None, None]] | None:
    if not settings.kafka_topic or settings.role == "api":
        return None
    if not settings.kafka_config:
        raise StartupError("--kafka-topic needs --kafka-config, a file with bootstrap.servers=...")
    try:
        properties = read_properties(settings.kafka_config)
        from bahi.streams.publisher import Publisher

        return Publisher(settings.kafka_topic, properties, render).run
    except ValueError as error:
        raise StartupError(f"cannot publish to Kafka: {error}") from None


def _run_beside(stack: AsyncExitStack, work: Coroutine[None, None, None]) -> None:
    task = start_watched(work.__qualname__, work)  # type: ignore[attr-defined]
    stack.push_async_callback(asyncio.wait, [task])
    stack.callback(task.cancel)


def _check(settings: Settings) -> None:
    check_timezone(settings.timezone)
    if settings.shards and settings.databases.shard_file:
        raise StartupError("give --shards or --shard-file, not both")
    if settings.grpc_port is not None and not find_spec("grpc_tools"):
        raise StartupError('gRPC needs an extra: run `pip install ".[grpc]"` in Bahi\'s clone')
    if settings.grpc_port and settings.grpc_port == settings.port:
        raise StartupError("--grpc-port must differ from --port")
    if settings.admin_key and not re.fullmatch(r"[!-~]{1,1000}", settings.admin_key):
        raise StartupError("BAHI_ADMIN_KEY must be up to 1,000 ASCII characters, with no space")
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.data / "serve.lock").touch()
    except OSError as error:
        raise StartupError(f"cannot use {settings.data} for data: {error.strerror}") from None


def _allow_open_files() -> None:
    """The usual 1,024 would let callers take the descriptors that the database needs."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _free_address(host: str, port: int) -> tuple[str, int]:
    # Granian shares a port with any other Granian, so only a plain bind shows that it is taken.
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server(address, family=family) as probe:
            bound: tuple[str, int] = probe.getsockname()[:2]
            return bound
    except (OSError, UnicodeError) as error:
        cause = describe(error).partition(" (while")[0].rpartition("] ")[2]
        raise StartupError(f"cannot listen on {host} port {port}: {cause.lower()}") from None


async def _admit_first_key(books: Books, settings: Settings) -> str:
    """Return a sentence on how to authenticate. The key itself is never printed."""
    path = settings.data / ADMIN_KEY_FILE
    if settings.admin_key:
        await admit_admin(books, settings.admin_key)
        return "Use BAHI_ADMIN_KEY, or a key that it issued, as BAHI_API_KEY."
    if await books.keyring.is_empty():
        write_once(path, new_secret())  # First, so that no key exists which nobody knows.
        await admit_admin(books, read_note(settings.data, ADMIN_KEY_FILE) or new_secret())
    if not path.exists():
        return "Use an existing key as BAHI_API_KEY, or start with BAHI_ADMIN_KEY to add one."
    proviso = "" if settings.data == data_folder(None) else " if BAHI_DATA names that folder"
    return (
        f"The admin key is in {path}, where `bahi` commands find it{proviso}. "
        f"Other clients send it as `Authorization: Bearer KEY`."
    )


async def _listen(ledger: Ledger, door: Door, settings: Settings, key_hint: str) -> None:
    host, port = _free_address(settings.host, settings.port)
    request_log = RequestLog(sys.stderr.buffer if settings.log_requests else None)
    prometheus_client.REGISTRY.register(request_log)
    stop = door.stopping
    server = Server(
        _application(ledger, request_log, door, settings),
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        websockets=False,
        backlog=_MAX_CONNECTIONS,
        backpressure=_MAX_CONNECTIONS,
        log_enabled=False,
    )
    gc.freeze()  # What start-up made lives for ever, so the collector need not walk it again.
    gc.set_threshold(50_000)  # Nor what one batch makes and drops.
    serving = asyncio.create_task(server.serve())
    serving.add_done_callback(lambda _: stop.set())

    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    while not serving.done() and not await _accepts(local, port):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    url = f"http://[{local}]:{port}" if ":" in local else f"http://{local}:{port}"
    note = settings.data / URL_FILE
    try:
        # Commands go on finding an earlier server on this folder, for as long as it lives.
        earlier = urlsplit(read_note(settings.data, URL_FILE) or url)
        is_free = earlier.port == port or not await _accepts(
            earlier.hostname or "", earlier.port or 0
        )
        if is_free and settings.role != "worker":
            note.write_text(url + "\n")
        print(f"Bahi is serving at {url}\n{key_hint}", flush=True)
        if settings.role != "worker":
            print(f"The console is at {url}/console; `bahi console` signs you in.", flush=True)
        await stop.wait()
    finally:
        if read_note(settings.data, URL_FILE) == url:
            note.unlink(missing_ok=True)
        server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, _DRAIN_SECONDS)
        request_log.flush()


def _application(
    ledger: Ledger, request_log: RequestLog, door: Door, settings: Settings
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    api = traced(App(ledger, request_log, door, is_worker=settings.role == "worker"))
    if settings.role == "worker":
        return api
    console = Console(ledger, request_log, door)

    def choose(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        return (console if is_for_console(scope["path"]) else api)(scope, receive, send)

    return choose


async def _accepts(host: str, port: int) -> bool:
    with suppress(OSError):
        _, connection = await asyncio.open_connection(host, port)
        connection.close()
        return True
    return False
