"""Generate the commands' part of docs/reference/cli.md, from the commands' own help."""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from cyclopts import App, Argument, Group

from bahi.cli.local.options import LOCATION
from bahi.cli.main import app
from bahi.cli.remote import CONNECTION
from tools import markdown

# The page of the manual that explains each command. A new command must be given one.
_GUIDES = {
    "start/demo": "demo",
    "concepts/ledger": "accounts post entries reverse refund refusals currencies",
    "concepts/holds": "holds",
    "concepts/time": "balance statement restatement trial-balance totals fx-positions shortfalls "
    "metadata-keys clock",
    "concepts/templates": "apply chart templates event",
    "concepts/periods": "periods",
    "concepts/four-eyes": "policy proposals actions",
    "guides/console": "console",
    "guides/ingest": "ingest dead-letters",
    "guides/feed": "feed",
    "guides/webhooks": "webhooks",
    "guides/monitors": "monitors",
    "guides/moving-in": "import compare",
    "guides/payments": "payments providers",
    "guides/payouts": "payouts",
    "guides/sandbox": "sandbox",
    "guides/transfers": "bank transfers gateway",
    "guides/end-of-day": "end-of-day interest schedules statements",
    "guides/reconciliation": "recon cases",
    "guides/general-ledger": "gl safeguarding",
    "reference/api": "keys status",
    "operating/servers": "serve db",
    "operating/shards": "shards in-transit",
    "operating/checks": "verify checks open-items rebuild",
    "operating/seals": "seal seals audit",
    "operating/archive": "archive",
}
_GUIDE_OF = {command: page for page, commands in _GUIDES.items() for command in commands.split()}

# These groups of options are described once, and a command's usage line only names them.
_SHARED = {CONNECTION.name: "CONNECTION OPTIONS", LOCATION.name: "LOCATION OPTIONS"}


def generate() -> dict[Path, str]:
    """Return the text of the page."""
    return markdown.with_generated(markdown.REFERENCE / "cli.md", _blocks())


def _blocks() -> Iterator[str]:
    names = _subcommands(app)
    yield "## All commands"
    yield markdown.table(["Command", "Purpose", "Explained in"], list(map(_overview, names)))
    for group, heading in _SHARED.items():
        yield f"## {heading.capitalize()}"
        found = (_in_group(_arguments(app[name]), group) for name in names)
        yield _options_table(next(filter(None, found)))
    for name in names:
        yield from _command(f"bahi {name}", app[name], "##")


def _overview(name: str) -> list[str]:
    page = _GUIDE_OF[name]
    summary = _description(app[name]).partition("\n\n")[0]
    return [markdown.link_to(f"`bahi {name}`"), summary, f"[{page}](../{page}.md)"]


def _command(path: str, command: App, level: str) -> Iterator[str]:
    yield f"{level} `{path}`"
    yield _description(command)
    if arguments := _arguments(command):
        yield f"```text\n{_usage(path, arguments)}\n```"
        yield _options_table([argument for argument in arguments if not _shared(argument)])
    for name in _subcommands(command):
        yield from _command(f"{path} {name}", command[name], "###")


def _subcommands(command: App) -> list[str]:
    return [name for name in command if not name.startswith("-")]


def _description(command: App) -> str:
    return inspect.cleandoc(command.help).partition("\n\nParameters\n")[0]


def _arguments(command: App) -> list[Argument]:
    if not command.default_command:
        return []
    arguments = command.assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    )
    return [argument for argument in arguments if argument.show]


def _in_group(arguments: list[Argument], group: str) -> list[Argument]:
    return [argument for argument in arguments if _shared(argument) == _SHARED[group]]


def _shared(argument: Argument) -> str | None:
    """Return the name of the shared group that an option is in, if any."""
    groups = cast(tuple[Group, ...], argument.parameter.group)
    return next((_SHARED[group.name] for group in groups if group.name in _SHARED), None)


def _usage(path: str, arguments: list[Argument]) -> str:
    words = dict.fromkeys(_usage_of(argument).replace(" ", "\0") for argument in arguments)
    line = " ".join([path, *words])
    wrapped = textwrap.fill(
        line, 96, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False
    )
    return wrapped.replace("\0", " ")


def _usage_of(argument: Argument) -> str:
    if group := _shared(argument):
        return f"[{group}]"
    text = _name(argument)
    if argument.is_flag():
        text = " | ".join(_names(argument))
    elif text.startswith("-"):
        text += " " + ("|".join(argument.get_choices() or ()) or "VALUE")
    if argument.token_count()[1]:  # It takes any number of values.
        text += "..."
    return text if argument.required else f"[{text}]"


def _name(argument: Argument) -> str:
    if argument.field_info.kind is inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return argument.name.lstrip("-").upper()
    return argument.name


def _names(argument: Argument) -> list[str]:
    return [_name(argument), *argument.negatives]


def _options_table(arguments: list[Argument]) -> str:
    rows = [
        [", ".join(f"`{name}`" for name in _names(argument)), meaning]
        for argument in arguments
        if (meaning := _meaning(argument))
    ]
    return markdown.table(["Argument", "Meaning"], rows)


def _meaning(argument: Argument) -> str:
    sentences = [argument.parameter.help]
    if (choices := argument.get_choices()) and not _name(argument).startswith("-"):
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    if (default := argument.field_info.default) and isinstance(default, str | int):
        sentences.append(f"Default: `{default}`.")
    sentences += [f"Or set `{variable}`." for variable in argument.parameter.env_var or ()]
    return " ".join(filter(None, sentences))
