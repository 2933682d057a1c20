"""The chart, and replays of its templates."""

from collections.abc import Iterator, Mapping
from typing import Any, NotRequired, TypedDict

from msgspec import Struct

from bahi.client.requests import Leg, When
from bahi.client.session import Session, convert, segment

_PAGE_EVENTS = 1000


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Difference(Struct, frozen=True):
    """An account or a template in which two versions of the chart differ."""

    change: str
    of: str
    name: str
    details: list[str]


class Chart(Struct, frozen=True):
    """One version of the chart."""

    version: int  # 0 until one is applied.
    accounts: list[dict[str, Any]]  # As a chart's file spells them.
    templates: list[dict[str, Any]]
    differences: list[Difference]  # From the version before.


class Skipped(Struct, frozen=True):
    """An event whose correction cannot be made, and why."""

    entry_id: str
    detail: str
    message: str | None = None
    code: str | None = None


class ReplayPage(Struct, frozen=True):
    """The differences that a template's latest version makes to some past events.

    One page of a replay.
    """

    version: int
    events: int
    corrections: int  # Posted, or without `post` due.
    differences: list[Leg]  # Their net on each account.
    skipped: list[Skipped]
    proposals: list[str]  # Corrections that wait for approval.


# End of the generated section.


class Corrections(TypedDict):
    """How a replay posts its differences. `back_date` dates each as its entry, and not now."""

    reason: str
    back_date: NotRequired[bool]
    force: NotRequired[bool]


class ChartCalls(Session):
    """The chart and its templates."""

    def apply_chart(
        self, chart: Mapping[str, Any], *, expected_version: int | None = None
    ) -> Chart:
        """Check a chart and put it in force, in place of the last. Return it with its differences.

        `chart` is what `tomllib` reads from a chart's file. Raises `VersionConflict` if
        `expected_version` is given and is not the version in force. To see the differences and
        change nothing, call this on `dry_run()`.
        """
        body = {**chart, "expected_version": expected_version}
        return convert(self._write("/v1/chart", body), Chart)

    def chart(self, version: int | None = None) -> Chart:
        """Return the chart that is in force, or an earlier `version` of it."""
        return self._get(Chart, "/v1/chart", {"version": version})

    def replay(
        self,
        template: str,
        *,
        start: When,
        end: When | None = None,
        chart: Mapping[str, Any] | None = None,
        post: Corrections | None = None,
    ) -> Iterator[ReplayPage]:
        """Run a period's events through a template's latest version, and yield the differences.

        `chart` is one to try in place of the ledger's. With `post`, each difference is posted as an
        adjustment of its entry. A page is replayed only when the iterator comes to it, so iterate
        to the end.
        """
        body = {"from": start, "to": end, "chart": chart, "post": post, "limit": _PAGE_EVENTS}
        after = None
        while True:
            page = self._write(f"/v1/templates/{segment(template)}/replay", body | {"after": after})
            yield convert(page, ReplayPage)
            if not (after := page["next"]):
                return
