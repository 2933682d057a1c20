"""Starts a server's background jobs. Each is restarted if it fails, until the server stops."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import ParamSpec

from bahi.api.event_views import render
from bahi.api.routing import Services
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks.catching_up import check_now
from bahi.features.audit.checks.jobs import run_checks
from bahi.features.audit.findings import Progress
from bahi.features.audit.pruning.pruner import run_pruning
from bahi.features.audit.seals.sealer import run_sealing
from bahi.features.banking.jobs import run_banking
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.ingest.jobs import count_open_letters
from bahi.features.kafka.properties import read_properties
from bahi.features.monitors.jobs import run_monitors
from bahi.features.payments.jobs import run_payments
from bahi.features.payments.providers.providers import (
    Providers,
)
from bahi.features.reconciliation.jobs import run_reconciliation
from bahi.features.webhooks.dispatcher import count_paused, run_webhooks
from bahi.ledger import Books, Ledger, Sites
from bahi.ledger.background import run_background
from bahi.ledger.health.clock_watch import watch_clock
from bahi.ledger.read.replicas import watch_replicas
from bahi.ledger.sharding.growth import watch_for_abandoned_pause
from bahi.ledger.sharding.returns import admit_returning_shards
from bahi.sandbox import networks
from bahi.sandbox.provider import api as sandbox_api
from bahi.server.settings import Settings
from bahi.storage.postgres.connections import StartupError
from bahi.telemetry.tasks import start_supervised

P = ParamSpec("P")


Publish = Callable[[Ledger], Awaitable[None]]


def start_watches(stack: AsyncExitStack, ledger: Ledger, sites: Sites) -> None:
    """Start the jobs that every server runs, whatever its role."""
    if sites.gate.unchecked:
        _start_job(stack, admit_returning_shards, ledger, sites)
    _start_job(stack, watch_clock, ledger)
    _start_job(stack, watch_for_abandoned_pause, ledger)
    _start_job(stack, watch_replicas, ledger)


def start_background_work(
    stack: AsyncExitStack,
    settings: Settings,
    ledger: Ledger,
    sites: Sites,
    services: Services,
    publish: Publish | None,
) -> None:
    """Start the jobs that a server leaves to others if it only serves the API."""
    auditor, providers = services.use(Auditor), services.use(Providers)
    faults = partial(_faults, auditor)
    network = networks.run_networks if settings.sandbox else None
    _start_job(stack, run_banking, ledger, services.use(FraudCheck), faults, network)
    _start_job(stack, run_payments, ledger, providers)
    if settings.sandbox:
        _start_job(stack, sandbox_api.run_webhooks, ledger, providers)
    _start_job(stack, run_checks, ledger, auditor)
    _start_job(stack, run_sealing, ledger, auditor, settings.seal_interval)
    if settings.hot_window is not None:
        _start_job(stack, run_pruning, ledger, auditor, sites, settings.hot_window)
    _start_job(stack, run_background, ledger, settings.key_retention)
    _start_job(stack, run_monitors, ledger)
    _start_job(stack, run_reconciliation, ledger)
    _start_job(stack, run_webhooks, ledger, render, allow_private=settings.allow_private_webhooks)
    _start_job(stack, count_paused, ledger)
    _start_job(stack, count_open_letters, ledger)
    if publish:
        _start_job(stack, publish, ledger)


def kafka_publisher(settings: Settings) -> Publish | None:
    """Return the job that publishes to Kafka if there is one, or refuse its settings."""
    if not settings.kafka_topic or settings.role == "api":
        return None
    if not settings.kafka_config:
        raise StartupError("--kafka-topic needs --kafka-config, a file with bootstrap.servers=...")
    try:
        properties = read_properties(settings.kafka_config)
        from bahi.features.kafka.publisher import Publisher

        return Publisher(settings.kafka_topic, properties, render).run
    except ValueError as error:
        raise StartupError(f"cannot publish to Kafka: {error}") from None


def _start_job(
    stack: AsyncExitStack, work: Callable[P, Awaitable[None]], *args: P.args, **kwargs: P.kwargs
) -> None:
    """Keep `work` running until the server stops."""
    task = start_supervised(work.__qualname__, partial(work, *args, **kwargs))
    stack.push_async_callback(asyncio.wait, [task])
    stack.callback(task.cancel)


async def _faults(auditor: Auditor, books: Books, progress: Progress) -> list[str]:
    found = await check_now(books, auditor, progress)
    return [f"{finding.check}: {finding.detail}" for finding in found if finding.level == "fault"]
