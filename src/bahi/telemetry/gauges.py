"""Gauges that background work sets, and that only the server which does that work may serve."""

from collections.abc import Iterator, Sequence

from prometheus_client import REGISTRY
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bahi.storage.postgres.leases import IN_FORCE, Lease


class LeasedGauge(Collector):
    """A gauge that vanishes with its lease, or a server would repeat an old alarm for ever."""

    def __init__(self, name: str, meaning: str, labels: Sequence[str]) -> None:
        self._name = name
        self._meaning = meaning
        self._labels = labels
        self._readings: dict[tuple[str, ...], tuple[float, Lease]] = {}
        REGISTRY.register(self)

    def set(self, value: float, *labels: str) -> None:
        """Set a value. Call this only from a job that `Lease.run` runs."""
        self._readings[labels] = value, IN_FORCE.get()

    def clear(self) -> None:
        """Forget every value."""
        self._readings.clear()

    def collect(self) -> Iterator[Metric]:
        """Yield, for Prometheus, the values whose lease is still held."""
        family = GaugeMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, (value, lease) in self._readings.items():
            if lease.is_held:
                family.add_metric(labels, value)
        yield family
