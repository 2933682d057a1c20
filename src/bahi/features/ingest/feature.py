"""Hands ingest's routes and hooks to the server."""

from bahi.api.feature import Feature
from bahi.features.ingest import dead_letter_routes, routes
from bahi.features.ingest.dead_letters import loose_ends

FEATURE = Feature("ingest", [*routes.routes, *dead_letter_routes.routes], loose_ends=loose_ends)
