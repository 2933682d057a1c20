"""A page is a function that shows it, and one for each of its forms."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from starlette.responses import Response

View = Callable[..., Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class Page:
    show: View
    public: bool = False
    takes_file: bool = False
    actions: dict[str, View] = field(default_factory=dict)

    def action(self, act: View) -> View:
        """A form names it in its field `do`."""
        self.actions[act.__name__] = act
        return act


class Pages(dict[str, Page]):
    def add(
        self, path: str, *, public: bool = False, takes_file: bool = False
    ) -> Callable[[View], Page]:
        def register(show: View) -> Page:
            page = self[f"/console{path}"] = Page(show, public, takes_file)
            return page

        return register
