"""What ingest gives to a server."""

from bahi.api.feature import Feature
from bahi.features.ingest import dead_letter_routes, event_routes
from bahi.features.ingest.loose_ends import loose_ends

FEATURE = Feature(
    "ingest", [*event_routes.routes, *dead_letter_routes.routes], loose_ends=loose_ends
)
