"""Prometheus metrics. Their labels never hold text from a request."""

import os
from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

# Where it is set before prometheus_client is imported, processes share their counts.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
# Scrapers of any age read this version. The client's "latest" is for those that ask.
MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.05, 0.25, 1, 5, 30)


class Metrics:
    """The metrics of one application, apart from those of any that mounts it."""

    def __init__(self, models: Iterable[str]) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "forest_requests",
            "Prediction requests, by HTTP status.",
            ["model", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "forest_request_duration_seconds",
            "Time from the start of a prediction request to its response.",
            ["model"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._unseen = Counter(
            "forest_unseen_categories",
            "Scored rows with a category that the model did not see in training.",
            ["model", "column"],
            registry=registry,
        )
        self._reloads = Counter(
            "forest_model_reloads",
            "Replacements of a model's file that were loaded, or that failed.",
            ["model", "outcome"],
            registry=registry,
        )
        # Looking up labels takes longer than counting.
        self._series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}
        # Prometheus sees no increase in a series that begins at 1, so an alert would
        # miss the first failure.
        for model in models:
            self._seconds.labels(model)
            for status in (200, 500):
                self._requests.labels(model, status)
            for outcome in ("loaded", "failed"):
                self._reloads.labels(model, outcome)

    def count_request(self, model: str, status: int, seconds: float) -> None:
        if (series := self._series.get((model, status))) is None:
            series = self._requests.labels(model, status), self._seconds.labels(model)
            self._series[model, status] = series
        series[0].inc()
        series[1].observe(seconds)

    def count_unseen(self, model: str, by_column: Mapping[str, int]) -> None:
        for column, count in by_column.items():
            self._unseen.labels(model, column).inc(count)

    def count_reload(self, model: str, is_loaded: bool) -> None:
        self._reloads.labels(model, "loaded" if is_loaded else "failed").inc()

    def as_text(self) -> bytes:
        registry = self._registry
        if SHARED_FOLDER in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
