from collections.abc import Callable

from cyclopts import App

COMMANDS: list[App | Callable[..., None]] = []
