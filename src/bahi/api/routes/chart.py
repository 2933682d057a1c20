"""The chart and its templates"""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct, field

from bahi.api import views, writes
from bahi.api.bodies import chart_bodies
from bahi.api.bodies.chart_bodies import ChartAccount, ChartFile, ChartTemplate
from bahi.api.bodies.movement_bodies import Force
from bahi.api.decoding import DayOrInstant, PageQuery, Reason, Strict
from bahi.api.moments import To, span
from bahi.api.routes.movements import Trial
from bahi.api.routing import Call, Routes
from bahi.domain.access.callers import require_role
from bahi.domain.commands import ApplyChart
from bahi.domain.errors import invalid
from bahi.domain.templating import model
from bahi.domain.templating.corrections import CorrectionOptions
from bahi.domain.templating.events import template_of
from bahi.domain.text import parse_reason
from bahi.ledger import LAYOUT_SECONDS, dry_run, precheck, submit
from bahi.ledger.read import chart
from bahi.ledger.read.statements import Period
from bahi.ledger.templating import replays
from bahi.workflow import shared_deposits

routes = Routes()

Version = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class NewChart(ChartFile, kw_only=True):
    """A chart to put in force."""

    expected_version: Annotated[Version | None, Meta(description="Of the chart it replaces")] = None


class ChartQuery(Strict, kw_only=True):
    """The version of the chart to read."""

    version: Annotated[Version | None, Meta(description="Default: the latest")] = None


class Chart(Struct):
    """One version of the chart."""

    version: Annotated[int, Meta(description="0 until one is applied")]
    accounts: list[ChartAccount]
    templates: list[ChartTemplate]
    differences: Annotated[list[model.Difference], Meta(description="From the version before")]


class NewCorrections(Strict, kw_only=True):
    """How a replay posts its corrections."""

    reason: Reason
    back_date: Annotated[bool, Meta(description="Date each as its entry, and not now")] = False
    force: Force = False


class NewReplay(PageQuery, kw_only=True):
    """The events to replay, and whether to post their differences."""

    start: DayOrInstant = field(name="from")
    to: To = None
    chart: Annotated[ChartFile | None, Meta(description="One to try. Default: the ledger's")] = None
    post: Annotated[NewCorrections | None, Meta(description="Post the differences")] = None


class Replay(Struct):
    """One page of a replay."""

    version: int
    events: int
    corrections: Annotated[int, Meta(description="Posted, or without `post` due")]
    differences: Annotated[list[views.Leg], Meta(description="Their net on each account")]
    skipped: list[replays.Skipped]
    proposals: Annotated[list[str], Meta(description="Corrections that wait for approval")]
    next: str | None


@routes.add("POST", "/v1/chart", role="operator", max_body_mib=8)
async def apply_chart(call: Call, body: NewChart, query: Trial) -> Chart:
    """Check a chart, and replace the last with it. Once this answers, every server uses it."""
    require_role(call.caller, "operator", "changing the chart")
    command = ApplyChart(await _checked(body), body.expected_version)
    alone = writes.alone(call, command)
    submission = await precheck(call.books, alone, shared_deposits.check)
    if query.dry_run:
        trial = await dry_run(call.books, submission)
        return _chart(writes.result_of(call, trial.decision, model.Chart))
    applied = writes.result_of(call, await submit(call.books, submission), model.Chart)
    await asyncio.sleep(LAYOUT_SECONDS)
    return _chart(applied)


@routes.add("GET", "/v1/chart")
async def get_chart(call: Call, query: ChartQuery) -> Chart:
    """Read the chart, or an earlier version of it."""
    return _chart(await chart.get_chart(call.books, query.version))


@routes.add("POST", "/v1/templates/{template}/replay", role="operator", max_body_mib=8)
async def replay_template(call: Call, template: str, body: NewReplay) -> Replay:
    """Run a period's events through a template's latest version, a page at a time.

    With `post`, each difference becomes an adjustment of its entry. A second run finds none.
    """
    require_role(call.caller, "operator", "replaying a template")
    if body.chart and body.post:
        raise invalid("corrections are posted only by a version that is applied: apply the chart")
    latest = template_of(await _checked(body.chart) if body.chart else call.books.chart, template)
    period = Period(*span(body.start, body.to, "", call.books.zone))
    correcting = None
    if post := body.post:
        correcting = CorrectionOptions(
            parse_reason(post.reason, "reason"), post.back_date, post.force
        )
    done = await replays.replay(call.books, call.caller, latest, period, body.paging, correcting)
    differences = views.legs_of(done.differences)
    return Replay(
        latest.version,
        done.events,
        done.corrections,
        differences,
        done.skipped,
        done.proposals,
        done.next,
    )


async def _checked(file: ChartFile) -> model.Chart:
    """Check a chart in a thread, since the largest has 50,000 postings and others must go on."""
    return await asyncio.to_thread(file.parsed)


def _chart(shown: model.Chart) -> Chart:
    return Chart(
        shown.version,
        [chart_bodies.account_of(pattern) for pattern in shown.accounts],
        [chart_bodies.template_of(template) for template in shown.templates],
        list(shown.differences),
    )
