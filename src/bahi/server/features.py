"""Lists every feature that a server has, and so every route."""

from bahi.api.feature import Feature
from bahi.api.routes import (
    accounts,
    actions,
    admin,
    balances,
    chart,
    clock,
    entries,
    feed,
    movements,
    proposals,
    reports,
    service,
    shards,
)
from bahi.features.accounting.feature import FEATURE as ACCOUNTING
from bahi.features.audit.feature import FEATURE as AUDIT
from bahi.features.banking.feature import FEATURE as BANKING
from bahi.features.imports.feature import FEATURE as IMPORTS
from bahi.features.ingest.feature import FEATURE as INGEST
from bahi.features.monitors.feature import FEATURE as MONITORS
from bahi.features.payments.feature import FEATURE as PAYMENTS
from bahi.features.reconciliation.feature import FEATURE as RECONCILIATION
from bahi.features.webhooks.feature import FEATURE as WEBHOOKS
from bahi.sandbox.feature import FEATURE as SANDBOX

LEDGER = Feature(
    "ledger",
    [
        *accounts.routes,
        *balances.routes,
        *movements.routes,
        *entries.routes,
        *reports.routes,
        *chart.routes,
        *feed.routes,
        *proposals.routes,
        *actions.routes,
        *clock.routes,
        *admin.routes,
        *shards.routes,
        *service.routes,
    ],
)

FEATURES = [
    LEDGER,
    RECONCILIATION,
    PAYMENTS,
    BANKING,
    INGEST,
    IMPORTS,
    AUDIT,
    ACCOUNTING,
    WEBHOOKS,
    MONITORS,
    SANDBOX,
]

ROUTES = [route for feature in FEATURES for route in feature.routes]
