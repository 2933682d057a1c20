"""The chart's patterns are found through an index, so checking a chart is linear work."""

import cProfile
import pstats

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bahi.domain.templating.checks import checked
from bahi.domain.templating.model import Chart, Pattern, Template, TemplateLeg
from bahi.domain.templating.placeholders import NameIndex, matched, overlap

pytestmark = pytest.mark.one_shard

names = st.lists(st.sampled_from(["a", "b", "{x}", "{y}"]), min_size=1, max_size=4).map(":".join)


@given(st.lists(names, max_size=20), names)
def test_the_index_finds_what_trying_each_pattern_would(patterns, name):
    index = NameIndex((pattern, pattern) for pattern in patterns)

    assert list(index.overlapping(name)) == [one for one in patterns if overlap(one, name)]
    assert list(index.fitted_by(name)) == [
        one for one in patterns if matched(one, name) is not None
    ]


def calls_to_check(size):
    """The chart has that many patterns and templates, and a hold and its capture use them all."""
    accounts = [f"wallet:{{owner}}:pot{number}" for number in range(size)]

    def template(name, used, **fields):
        legs = [TemplateLeg(side, account, 5) for account in used for side in ("debit", "credit")]
        return Template(name, 1, parameters={"owner": "name"}, legs=tuple(legs), **fields)

    templates = [template(f"move{number}", [name]) for number, name in enumerate(accounts)]
    templates.append(template("held", accounts, does="hold", reference="r"))
    templates.append(template("taken", accounts, does="capture", reference="r", hold="held"))
    chart = Chart(0, tuple(Pattern(name, "asset", "INR") for name in accounts), tuple(templates))
    with cProfile.Profile() as profile:
        checked(chart)
    return pstats.Stats(profile).total_calls


def test_a_chart_five_times_as_large_takes_five_times_the_work():
    assert calls_to_check(500) < 5.5 * calls_to_check(100)
