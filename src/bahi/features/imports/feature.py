"""Hands the routes and hooks of imports to the server."""

from bahi.api.feature import Feature
from bahi.features.imports.register import loose_ends
from bahi.features.imports.routes import routes

FEATURE = Feature("imports", routes, loose_ends=loose_ends)
