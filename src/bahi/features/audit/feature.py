"""Hands the audit's routes to the server."""

from bahi.api.feature import Feature
from bahi.features.audit.checks.routes import routes as check_routes
from bahi.features.audit.closes.routes import routes as close_routes
from bahi.features.audit.seals.routes import routes as seal_routes

FEATURE = Feature("audit", [*close_routes, *check_routes, *seal_routes])
