"""The chart, and replays of its templates."""

from collections.abc import Iterator, Mapping
from typing import Any, NotRequired, TypedDict

from msgspec import Struct

from bahi.client.requests import Leg, When
from bahi.client.session import Session, convert, segment

_PAGE_EVENTS = 1000


class Difference(Struct, frozen=True):
    change: str
    of: str
    name: str
    details: list[str]


class Chart(Struct, frozen=True):
    version: int
    accounts: list[dict[str, Any]]  # As a chart's file spells them.
    templates: list[dict[str, Any]]
    differences: list[Difference]


class Corrections(TypedDict):
    reason: str
    back_date: NotRequired[bool]
    force: NotRequired[bool]


class Skipped(Struct, frozen=True):
    entry_id: str
    detail: str


class ReplayPage(Struct, frozen=True):
    version: int
    events: int
    corrections: int
    differences: list[Leg]
    skipped: list[Skipped]
    proposals: list[str]


class ChartCalls(Session):
    def apply_chart(
        self, chart: Mapping[str, Any], *, expected_version: int | None = None
    ) -> Chart:
        """`chart` is what `tomllib` reads from a chart's file."""
        body = {**chart, "expected_version": expected_version}
        return convert(self._write("/v1/chart", body), Chart)

    def chart(self, version: int | None = None) -> Chart:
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
        """Each page is replayed, and with `post` corrected, when the iterator comes to it."""
        body = {"from": start, "to": end, "chart": chart, "post": post, "limit": _PAGE_EVENTS}
        after = None
        while True:
            page = self._write(f"/v1/templates/{segment(template)}/replay", body | {"after": after})
            yield convert(page, ReplayPage)
            if not (after := page["next"]):
                return
