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
from bahi.features.accounting import routes as closing_routes
from bahi.features.audit.checks import routes as check_routes
from bahi.features.audit.closes import routes as period_routes
from bahi.features.audit.seals import routes as seal_routes
from bahi.features.banking import routes as bank_routes
from bahi.features.banking.transfers import gateway_routes
from bahi.features.banking.transfers import routes as transfer_routes
from bahi.features.imports import routes as import_routes
from bahi.features.ingest import event_routes
from bahi.features.ingest import routes as dead_letter_routes
from bahi.features.monitors import routes as monitor_routes
from bahi.features.payments.charges import routes as payment_routes
from bahi.features.payments.payouts import routes as payout_routes
from bahi.features.payments.providers import routes as provider_routes
from bahi.features.reconciliation.cases import routes as case_routes
from bahi.features.reconciliation.matching import routes as reconciliation_routes
from bahi.features.reconciliation.uploads import routes as recon_source_routes
from bahi.features.webhooks import routes as webhook_routes
from bahi.sandbox import routes as sandbox_routes

ROUTES = [
    *accounts.routes,
    *balances.routes,
    *movements.routes,
    *entries.routes,
    *reports.routes,
    *period_routes.routes,
    *chart.routes,
    *event_routes.routes,
    *dead_letter_routes.routes,
    *feed.routes,
    *webhook_routes.routes,
    *monitor_routes.routes,
    *import_routes.routes,
    *provider_routes.routes,
    *payment_routes.routes,
    *payout_routes.routes,
    *bank_routes.routes,
    *transfer_routes.routes,
    *gateway_routes.routes,
    *sandbox_routes.routes,
    *recon_source_routes.routes,
    *reconciliation_routes.routes,
    *case_routes.routes,
    *proposals.routes,
    *actions.routes,
    *check_routes.routes,
    *clock.routes,
    *seal_routes.routes,
    *closing_routes.routes,
    *admin.routes,
    *shards.routes,
    *service.routes,
]
