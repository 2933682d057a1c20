"""The example charts, and events for them."""

import tomllib

from tests.support.bookkeeper import unique
from tests.support.checkout import ROOT

EXAMPLES = ROOT / "examples"


def example_chart(*names):
    charts = [tomllib.loads((EXAMPLES / name / "chart.toml").read_text()) for name in names]
    return {part: [declared for chart in charts for declared in chart[part]] for part in charts[0]}


def template_in(chart, name):
    return next(template for template in chart["templates"] if template["name"] == name)


def with_commission(chart, share, version):
    captured = template_in(chart, "payment.captured")
    captured["version"], captured["postings"][-1]["share"] = version, share
    return chart


def order(seller, amount=124_950, **more):
    return {"payment": "pay_1", "provider": "psp_a", "seller": seller, "amount": amount, **more}


def event(type, data, **more):
    return {"id": unique("evt"), "type": type, "data": data, **more}


def moved(entry):
    return {posting.account: posting.amount for posting in entry.postings}
