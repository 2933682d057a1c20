"""A marketplace's life since the start of last month, played through the public client."""

from bahi.demo.story import Story, play

__all__ = ["Story", "play"]
