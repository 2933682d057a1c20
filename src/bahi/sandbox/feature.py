"""What the sandbox gives to a server."""

from bahi.api.feature import Feature
from bahi.sandbox.routes import routes

FEATURE = Feature("sandbox", routes)
