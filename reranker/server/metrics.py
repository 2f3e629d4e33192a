"""Prometheus metrics. Labels hold only routes, statuses and the names of engines, so a caller cannot add series."""

import os
from collections.abc import Mapping
from functools import cache

from reranker.errors import ClusterError, RerankerError

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where several workers keep their metrics, so that any can add them up


class Metrics:
    def __init__(self) -> None:
        # The library reads the variable when it is first imported.
        import prometheus_client as prometheus
        from prometheus_client.multiprocess import MultiProcessCollector

        self._library = prometheus
        self._registry = prometheus.CollectorRegistry()
        own = None if SHARED_FOLDER in os.environ else self._registry  # shared metrics are collected from files
        if own:
            prometheus.ProcessCollector(registry=own)
        else:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        requests = prometheus.Histogram("reranker_request_seconds", "Time to answer", ["route", "status"], registry=own)
        seconds = prometheus.Histogram(
            "reranker_engine_seconds", "Time until an engine's list", ["engine"], registry=own
        )
        self.requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._failures = prometheus.Counter("reranker_engine_failures", "Searches it failed", ["engine"], registry=own)
        self.in_flight = prometheus.Gauge(
            "reranker_searches_in_flight", "Searches under way", registry=own, multiprocess_mode="livesum"
        )

    def engines(self, seconds: Mapping[str, float], errors: Mapping[str, RerankerError]) -> None:
        for engine, taken in seconds.items():
            self._seconds(engine).observe(taken)
        for engine, error in errors.items():
            if not _is_callers_mistake(error):
                self._failures.labels(engine).inc()

    def text(self) -> tuple[bytes, str]:
        """The metrics as Prometheus reads them, and their content type."""
        return self._library.generate_latest(self._registry), self._library.CONTENT_TYPE_LATEST


def _is_callers_mistake(error: RerankerError) -> bool:
    return isinstance(error, ClusterError) and error.status == 400 and error.type != "index_closed_exception"
