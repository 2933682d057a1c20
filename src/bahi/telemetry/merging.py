"""Adds up the metrics of a server's processes, under the names and labels that one would have."""

import operator
from collections.abc import Callable, Iterable
from itertools import chain

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

_CUMULATIVE = ("counter", "histogram", "summary")
# The gauges of which each process has a part. Any other is a state or an age, so the worst counts.
_SUMMED = (
    "bahi_connections",
    "bahi_long_polls",
    "bahi_stopped_tasks",
    "process_resident_memory_bytes",
    "process_virtual_memory_bytes",
)


class MergedMetrics(Collector):
    """The latest metrics of each process, and the counts of those that have gone."""

    def __init__(self) -> None:
        self._latest: dict[str, list[Metric]] = {}
        self._retired: list[Metric] = []

    def note(self, process: str, families: list[Metric]) -> None:
        """Replace what is known of a process."""
        self._latest[process] = families

    def retire(self, process: str) -> None:
        """Drop a process's gauges, but keep its counts, so that no total goes backwards."""
        counts = [family for family in self._latest.pop(process, []) if family.type in _CUMULATIVE]
        self._retired = _merged(self._retired + counts)

    def collect(self) -> list[Metric]:
        """Return the whole server's metrics."""
        return _merged(chain(self._retired, *self._latest.values()))


def _merged(families: Iterable[Metric]) -> list[Metric]:
    merged: dict[str, Metric] = {}
    series: dict[str, dict[object, Sample]] = {}
    for family in families:
        if family.name not in merged:
            merged[family.name] = Metric(family.name, family.documentation, family.type)
        samples = series.setdefault(family.name, {})
        for sample in family.samples:
            key = sample.name, frozenset(sample.labels.items())
            known = samples.get(key)
            value = _rule(family, sample)(known.value, sample.value) if known else sample.value
            samples[key] = sample._replace(value=value)
    for name, family in merged.items():
        family.samples = list(series[name].values())
    return list(merged.values())


def _rule(family: Metric, sample: Sample) -> Callable[[float, float], float]:
    if sample.name in (f"{family.name}_created", "process_start_time_seconds"):
        return min
    return operator.add if family.type in _CUMULATIVE or family.name in _SUMMED else max
