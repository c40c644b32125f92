"""Prometheus metrics. Each replica keeps `Counts`, and hands them to the one `Meter`, so that a scrape sees all."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import prometheus_client as prometheus

from pnn_dist.serving.decisions import Decisions

COUNTERS = {
    "requests": ("Requests to /prescribe.", ["model", "status"]),
    "prescriptions": ("Rows, by the option that they were given.", ["model", "option"]),
    "flagged_inputs": ("Values that the model has not seen the like of.", ["model", "field", "reason"]),
    "failed_loads": ("Attempts to take up a registry's current version that failed.", []),
}
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

CounterUpdate = tuple[dict[tuple[str, ...], int], list[float]]


class Counts:
    def __init__(self) -> None:
        self.events: Counter[tuple[str, ...]] = Counter()  # by a name in COUNTERS, and then its labels
        self.seconds: list[float] = []

    def answered(self, model: str, status: int, seconds: float) -> None:
        self.events["requests", model, str(status)] += 1
        self.seconds.append(seconds)

    def decided(self, decisions: Decisions) -> None:
        model, labels = decisions.bundle.id, decisions.bundle.card.options.labels
        for label, count in zip(labels, np.bincount(decisions.option, minlength=len(labels)).tolist()):
            self.events["prescriptions", model, label] += count
        self.events.update(("flagged_inputs", model, *flag.values()) for flags in decisions.flags for flag in flags)

    def taken(self) -> CounterUpdate:
        """What has happened since the last call."""
        update = self.events, self.seconds
        self.events, self.seconds = Counter(), []
        return update


class Meter:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        self.counters = {
            name: prometheus.Counter(f"pnn_{name}", *about, registry=registry) for name, about in COUNTERS.items()
        }
        self.seconds = prometheus.Histogram(
            "pnn_request_seconds", "Of requests to /prescribe, within a replica.", buckets=SECONDS, registry=registry
        )
        self.replicas = prometheus.Gauge("pnn_replicas", "Running replicas.", ["deployment"], registry=registry)

    def add(self, update: CounterUpdate) -> None:
        events, seconds = update
        for (name, *labels), count in events.items():
            (self.counters[name].labels(*labels) if labels else self.counters[name]).inc(count)
        for each in seconds:
            self.seconds.observe(each)

    def page(self, replicas: Mapping[str, int]) -> bytes:
        for deployment, count in replicas.items():
            self.replicas.labels(deployment).set(count)
        return prometheus.generate_latest(self.registry)
