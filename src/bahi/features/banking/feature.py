"""Gives a server the routes and checks of banking."""

from bahi.api.feature import Feature
from bahi.features.banking import account_rules
from bahi.features.banking.closures import closures
from bahi.features.banking.closures.routes import routes as closure_routes
from bahi.features.banking.end_of_day.routes import routes as end_of_day_routes
from bahi.features.banking.jobs import loose_ends
from bahi.features.banking.routes import routes as bank_routes
from bahi.features.banking.schedules.routes import routes as schedule_routes
from bahi.features.banking.transfers.gateway_routes import routes as gateway_routes
from bahi.features.banking.transfers.routes import routes as transfer_routes

FEATURE = Feature(
    "banking",
    [
        *bank_routes,
        *end_of_day_routes,
        *closure_routes,
        *transfer_routes,
        *schedule_routes,
        *gateway_routes,
    ],
    check_command=account_rules.check,
    check_fits={closures.ACTION: closures.check_fits},
    loose_ends=loose_ends,
)
