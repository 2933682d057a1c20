"""Moving in"""

from bahi.api.routing import Routes

routes = Routes()
