"""Opens an account on its pattern's terms."""

from msgspec.structs import replace

from bahi.domain.commands import OpenAccount
from bahi.domain.errors import invalid
from bahi.domain.templating.model import Chart, Pattern
from bahi.domain.templating.placeholders import matched


def opening(pattern: Pattern, name: str) -> OpenAccount:
    """Return the command that opens an account exactly as its pattern says."""
    values = matched(pattern.name, name) or {}
    return OpenAccount(
        name=name,
        type=pattern.type,
        currency=pattern.currency.format_map(values),
        owner=pattern.owner and pattern.owner.format_map(values),
        shared=pattern.shared,
        clearing=pattern.clearing,
        fx=pattern.fx,
        overdraft_limit=pattern.overdraft_limit,
        ceiling=pattern.ceiling,
        limits=pattern.limits,
        clears_within=pattern.clears_within,
    )


def as_charted(chart: Chart, asked: OpenAccount) -> OpenAccount:
    """Fill in what the caller left out from the chart, so that no rule is forgotten."""
    pattern = chart.pattern_for(asked.name)
    if pattern is None:
        return asked
    charted = opening(pattern, asked.name)
    if asked.type not in (None, charted.type) or asked.currency not in (None, charted.currency):
        raise invalid(
            f"the chart makes {asked.name} of type {charted.type} in {charted.currency}",
            account=asked.name,
        )
    if asked.no_overdraft is not None:
        charted = replace(charted, overdraft_limit=None)
    unsaid = OpenAccount(asked.name)
    said = [
        field
        for field in asked.__struct_fields__
        if getattr(asked, field) != getattr(unsaid, field)
    ]
    return replace(charted, **{field: getattr(asked, field) for field in said})
