"""The Python client. It imports none of the server's code."""

from bahi.client import errors, models
from bahi.client.client import Client
from bahi.client.requests import Condition, Conversion, Draw, Leg, Share

__all__ = ["Client", "Condition", "Conversion", "Draw", "Leg", "Share", "errors", "models"]
