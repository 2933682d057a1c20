"""Works out the adjustment that rebooks an event by another version of its template."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from bahi.domain.commands import Post
from bahi.domain.entries.legs import MAX_LEGS, mirrored, netted
from bahi.domain.entries.returns import check_whole
from bahi.domain.errors import invalid
from bahi.domain.journal import EntryState, legs_of
from bahi.domain.templating.events import legs_for
from bahi.domain.templating.model import Template, TemplateUse
from bahi.domain.templating.values import parameters_of


class CorrectionOptions(Struct, frozen=True):
    """How a replay posts its corrections."""

    reason: str
    back_date: bool = False  # To the time of the entry that it corrects.
    force: bool = False


def correction_of(
    template: Template,
    state: EntryState,
    followers: Sequence[EntryState],
    how: CorrectionOptions | None,
) -> Post | None:
    """Return the adjustment, or None. Refuse where only a person can tell what is right.

    `followers` are the entry's adjustments and reversals, and theirs in turn.
    """
    entry = state.entry
    assert entry.template
    reversed_by = {later.entry.id: later.reversed_by for later in (state, *followers)}
    adjustments = [follower for follower in followers if follower.entry.type == "adjustment"]
    standing = [earlier for earlier in adjustments if _stands(earlier.entry.id, reversed_by)]
    if not standing and not _stands(entry.id, reversed_by):
        return None
    kept = {
        name: value
        for name, value in entry.template.parameters.items()
        if name in template.parameters
    }
    given = parameters_of(template, kept)
    booked = [leg for earlier in (state, *standing) for leg in legs_of(earlier.entry.postings)]
    legs = netted(legs_for(template, template.defaults | given) + mirrored(booked))
    if not legs and not state.reversed_by:
        return None

    check_whole(state)
    for adjustment in standing:
        if not adjustment.entry.template or adjustment.refunded:
            raise invalid(f"{entry.id} was adjusted by hand, with {adjustment.entry.id}")
    if len(legs) > MAX_LEGS:
        raise invalid(f"its correction would have more than {MAX_LEGS} postings")
    return Post(
        legs,
        effective_at=entry.effective_at if how and how.back_date else None,
        kind=entry.kind,
        reference=entry.reference,
        corrects=entry.id,
        reason=how.reason if how else None,
        force=bool(how and how.force),
        template=TemplateUse(template.name, template.version, given),
    )


def _stands(id: str, reversed_by: Mapping[str, str | None]) -> bool:
    """Return whether an entry is in effect. Reversing its reversal brings it back."""
    stands = True
    while reversal := reversed_by.get(id):
        id, stands = reversal, not stands
    return stands
