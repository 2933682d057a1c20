"""Registers the console's pages and their forms."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from starlette.responses import Response

View = Callable[..., Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class Page:
    """The function that shows a page, and one for each of its forms."""

    show: View
    public: bool = False
    takes_file: bool = False
    actions: dict[str, View] = field(default_factory=dict)

    def action(self, act: View) -> View:
        """Register a function as the action of the form whose field `do` has its name."""
        self.actions[act.__name__] = act
        return act


class Pages(dict[str, Page]):
    """The pages of one module, by their paths."""

    def add(
        self, path: str, *, public: bool = False, takes_file: bool = False
    ) -> Callable[[View], Page]:
        """Return a decorator that makes its function the page at a path under /console."""

        def register(show: View) -> Page:
            page = self[f"/console{path}"] = Page(show, public, takes_file)
            return page

        return register
