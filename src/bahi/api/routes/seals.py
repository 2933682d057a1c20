"""Seals"""

from bahi.api.routing import Routes

routes = Routes()
