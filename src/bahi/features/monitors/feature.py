"""Hands the routes of monitors to the server."""

from bahi.api.feature import Feature
from bahi.features.monitors.routes import routes

FEATURE = Feature("monitors", routes)
