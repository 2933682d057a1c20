"""Replaces the chart with its next version. A version of a template never changes."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from bahi.domain.chart import terms_for
from bahi.domain.commands import ApplyChart, Request
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.journal import Change
from bahi.domain.templating.accounts import opening
from bahi.domain.templating.checks import about
from bahi.domain.templating.model import Chart, Difference, Pattern, Template, TemplateLeg
from bahi.domain.templating.placeholders import word_in

Part = TypeVar("Part", Pattern, Template)


def apply_chart(draft: Draft, request: Request, command: ApplyChart) -> Change:
    """Put a chart in force and return the record of that, with what it changes."""
    old, new = draft.charts[max(draft.charts)] if draft.charts else Chart(), command.chart
    if command.expected_version not in (None, old.version):
        detail = f"the chart is at version {old.version}, not {command.expected_version}"
        raise Refusal(Code.VERSION_CONFLICT, detail)
    for pattern in new.accounts:
        with about("account", pattern.name):
            _check_pattern(draft, old, pattern)
    for template in new.templates:
        with about("template", template.name):
            _check_version(old, template)

    differences = (
        *_differences("account", _by_name(old.accounts), _by_name(new.accounts)),
        *_differences("template", old.template_named, new.template_named),
    )
    if not differences:
        return Change(draft.stamp(request), "chart.confirmed", replace(old, differences=()))
    last_versions = old.retired | {template.name: template.version for template in old.templates}
    retired = {name: last for name, last in last_versions.items() if name not in new.template_named}
    chart = Chart(old.version + 1, new.accounts, new.templates, retired, differences)
    draft.charts[chart.version] = chart
    return Change(draft.stamp(request), "chart.applied", chart)


def _check_pattern(draft: Draft, old: Chart, pattern: Pattern) -> None:
    sample = opening(pattern, pattern.name)
    terms_for(draft, replace(sample, currency="USD") if word_in(pattern.currency) else sample)
    for earlier in old.patterns.overlapping(pattern.name):
        are_fixed = "{" not in earlier.currency and "{" not in pattern.currency
        if earlier.type != pattern.type or (are_fixed and earlier.currency != pattern.currency):
            raise invalid(
                f"{earlier.name} is of type {earlier.type} in {earlier.currency}, which never "
                f"changes once an account is open: choose another name"
            )


def _check_version(old: Chart, template: Template) -> None:
    current = old.template_named.get(template.name)
    last = current.version if current else old.retired.get(template.name, 0)
    if template != current and template.version <= last:
        raise invalid(
            f"its versions up to {last} are taken, and never change: give this version {last + 1}"
        )


def _by_name(patterns: tuple[Pattern, ...]) -> dict[str, Pattern]:
    return {pattern.name: pattern for pattern in patterns}


def _differences(
    of: Literal["account", "template"], old: Mapping[str, Part], new: Mapping[str, Part]
) -> Iterator[Difference]:
    for name, part in new.items():
        if name not in old:
            yield Difference("added", of, name)
        elif part != old[name]:
            yield Difference("changed", of, name, _changed(_lines(old[name]), _lines(part)))
    for name in old:
        if name not in new:
            yield Difference("removed", of, name)


def _changed(was: list[str], now: list[str]) -> tuple[str, ...]:
    kept = set(was) & set(now)
    removed = [f"- {line}" for line in was if line not in kept]
    return (*removed, *(f"+ {line}" for line in now if line not in kept))


def _lines(part: Pattern | Template) -> list[str]:
    fields = msgspec.to_builtins(part)
    lines = [
        f"{name} = {msgspec.json.encode(value, order='sorted').decode()}"
        for name, value in fields.items()
        if name != "legs"
    ]
    return lines + [_line(leg) for leg in (part.legs if isinstance(part, Template) else ())]


def _line(leg: TemplateLeg) -> str:
    amount = f"{leg.share} of {leg.amount}" if leg.share else leg.amount
    rounding = "" if leg.rounding == "nearest" else f", rounded {leg.rounding}"
    return f"{leg.side} {leg.account}: {amount}{rounding}"
