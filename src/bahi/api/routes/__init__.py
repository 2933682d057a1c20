from bahi.api.routes import (
    accounts,
    admin,
    balances,
    entries,
    feed,
    imports,
    monitors,
    movements,
    reports,
    service,
    shards,
    webhooks,
)

ROUTES = [
    *accounts.routes,
    *balances.routes,
    *movements.routes,
    *entries.routes,
    *reports.routes,
    *feed.routes,
    *webhooks.routes,
    *monitors.routes,
    *imports.routes,
    *admin.routes,
    *shards.routes,
    *service.routes,
]
