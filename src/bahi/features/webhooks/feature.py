"""Hands the routes of webhooks to the server."""

from bahi.api.feature import Feature
from bahi.features.webhooks.routes import routes

FEATURE = Feature("webhooks", routes)
