"""What imports give to a server."""

from bahi.api.feature import Feature
from bahi.features.imports.register import loose_ends
from bahi.features.imports.routes import routes

FEATURE = Feature("imports", routes, loose_ends=loose_ends)
