"""What monitors give to a server."""

from bahi.api.feature import Feature
from bahi.features.monitors.routes import routes

FEATURE = Feature("monitors", routes)
