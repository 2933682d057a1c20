"""Gives a server the routes that steer the sandbox."""

from bahi.api.feature import Feature
from bahi.sandbox.routes import routes

FEATURE = Feature("sandbox", routes)
