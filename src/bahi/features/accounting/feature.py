"""What accounting gives to a server."""

from bahi.api.feature import Feature
from bahi.features.accounting.routes import routes

FEATURE = Feature("accounting", routes)
