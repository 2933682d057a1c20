"""What ingest gives to a server."""

from bahi.api.feature import Feature
from bahi.features.ingest import event_routes, routes
from bahi.features.ingest.loose_ends import loose_ends

FEATURE = Feature("ingest", [*event_routes.routes, *routes.routes], loose_ends=loose_ends)
