"""What webhooks give to a server."""

from bahi.api.feature import Feature
from bahi.features.webhooks.routes import routes

FEATURE = Feature("webhooks", routes)
