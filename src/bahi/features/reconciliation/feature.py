"""Hands reconciliation's routes and hooks to the server."""

from bahi.api.feature import Feature
from bahi.features.reconciliation import jobs, overview, sources
from bahi.features.reconciliation.cases import manual_decisions
from bahi.features.reconciliation.cases.routes import routes as case_routes
from bahi.features.reconciliation.matching.routes import routes as matching_routes
from bahi.features.reconciliation.uploads.routes import routes as upload_routes

FEATURE = Feature(
    "reconciliation",
    [*upload_routes, *matching_routes, *case_routes],
    check_fits={
        sources.SET: sources.check_fits,
        **dict.fromkeys(manual_decisions.ACTIONS, manual_decisions.check_fits),
    },
    after_approval=jobs.run_if_concerned,
    loose_ends=overview.loose_ends,
)
