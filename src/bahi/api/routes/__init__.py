from bahi.api.routes import accounts, admin, balances, entries, movements, reports, service, shards

ROUTES = [
    *accounts.routes,
    *balances.routes,
    *movements.routes,
    *entries.routes,
    *reports.routes,
    *admin.routes,
    *shards.routes,
    *service.routes,
]
