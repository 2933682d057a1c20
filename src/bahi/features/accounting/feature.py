"""Gives a server the routes of accounting."""

from bahi.api.feature import Feature
from bahi.features.accounting.routes import routes

FEATURE = Feature("accounting", routes)
