"""Closing reports"""

from bahi.api.routing import Routes

routes = Routes()
