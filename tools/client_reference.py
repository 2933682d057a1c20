"""Generate docs/reference/client.md, from the signatures and docstrings of the client's methods."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args, is_typeddict

from bahi.client import Client
from bahi.client.session import Session
from tools import markdown

Method = Callable[..., Any]


def generate() -> dict[Path, str]:
    """Return the text of the page."""
    return markdown.with_generated(markdown.REFERENCE / "client.md", _blocks())


def _blocks() -> Iterator[str]:
    groups: dict[str, type] = {"The connection": Session, "The ledger": Client}
    for calls in Client.__bases__:
        groups[_doc(calls).partition("\n")[0].removesuffix(".")] = calls
    yield _doc(Client).partition("\n\n")[2]
    rows = [
        [markdown.link_to(title), ", ".join(f"`{name}`" for name in _methods(calls))]
        for title, calls in groups.items()
    ]
    yield markdown.table(["Topic", "Methods"], rows)
    for title, calls in groups.items():
        yield f"## {title}"
        if calls is not Client:
            yield _doc(calls).partition("\n\n")[2]
        for name, method in _methods(calls).items():
            yield f"### `{name}`"
            yield f"```python\n{_signature(name, method)}\n```"
            yield _doc(method)
            yield _options(method)


def _methods(calls: type) -> dict[str, Method]:
    return {
        "Client" if name == "__init__" else name: method
        for name, method in vars(calls).items()
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_"))
    }


def _doc(documented: object) -> str:
    if not documented.__doc__:
        raise ValueError(f"{documented} needs a docstring")
    return inspect.cleandoc(documented.__doc__)


def _signature(name: str, method: Method) -> str:
    """Return a signature as the source spells it, without `self` and the names of modules."""
    [function] = ast.parse(textwrap.dedent(inspect.getsource(method))).body
    assert isinstance(function, ast.FunctionDef)
    signature = function.args
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
    parameters = list(map(_parameter, signature.args, defaults))[1:]
    if signature.kwonlyargs:
        parameters += ["*", *map(_parameter, signature.kwonlyargs, signature.kw_defaults)]
    if signature.kwarg:
        parameters.append(f"**{_parameter(signature.kwarg, None)}")
    result = f" -> {_source(function.returns)}" if name != "Client" else ""
    if len(line := f"{name}({', '.join(parameters)}){result}") <= 100:
        return line
    return "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), f"){result}"])


def _parameter(argument: ast.arg, default: ast.expr | None) -> str:
    declaration = f"{argument.arg}: {_source(argument.annotation)}"
    return f"{declaration} = {_source(default)}" if default else declaration


def _source(expression: ast.expr | None) -> str:
    text = ast.unparse(expression) if expression else "Any"
    return re.sub(r"\b(models|requests|errors)\.", "", text).replace("'", '"')


def _options(method: Method) -> str:
    """Return a sentence that names the keywords which a method takes through `**`."""
    for name, parameter in inspect.signature(method).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for keywords in filter(is_typeddict, get_args(parameter.annotation)):
                names = ", ".join(f"`{keyword}`" for keyword in keywords.__annotations__)
                return textwrap.fill(f"The keywords for `**{name}` are: {names}.", 100)
    return ""
