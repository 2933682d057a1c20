"""The demo, which books a marketplace's life since last month through the public client."""

from bahi.demo.story import Story, play

__all__ = ["Story", "play"]
