"""The engines that exist now. Indices appear and vanish, so the clusters are surveyed again every few seconds."""

from collections.abc import Mapping
from functools import partial
from threading import Event, Lock
from time import monotonic

from reranker.cluster.connection import Cluster
from reranker.cluster.discovery import Target, resolve_indices
from reranker.cluster.threads import Workers, reset_after_fork
from reranker.config import Config
from reranker.engines.resolution import Engine, assemble, patterns_by_cluster
from reranker.errors import ClusterError, InputError, unknown

FRESH_FOR = 2.0  # seconds. Longer where a survey is slow, so that it takes a small part of a cluster's time.
LONGEST_SURVEY = 30.0


class Catalog:
    def __init__(self, config: Config, clusters: Mapping[str, Cluster], pool: Workers) -> None:
        self._config, self._clusters, self._pool = config, clusters, pool
        self._patterns = patterns_by_cluster(config)
        if not self._patterns:
            raise InputError("no engines are named: pass --indices, or list them in the config")
        for name in self._patterns.keys() - clusters.keys():
            if name == "default":
                raise InputError('no cluster is named: pass a client or URL, or set cluster = "..." in the config')
            raise unknown("cluster", name, clusters)
        self._surveys: dict[str, Mapping[str, Target] | str] = dict.fromkeys(
            self._patterns, "timed out: the cluster has not said what indices it has"
        )
        self._state = assemble(config, self._surveys)
        self._first_round = set(self._patterns)
        self.errors: dict[str, ClusterError] = {}  # of each cluster's last survey
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._running: dict[str, Event] = {}
        self._stale_at = dict.fromkeys(self._patterns, 0.0)
        self._lock = Lock()

    def current(self, timeout: float) -> tuple[list[Engine], list[InputError]]:
        """The engines, and mistakes in the config. A caller who finds them stale waits a little for fresh ones."""
        with self._lock:
            due = [name for name, stale_at in self._stale_at.items() if monotonic() >= stale_at]
            for name in due:
                self._stale_at[name] = float("inf")
                self._running[name] = Event()
                self._pool.start(partial(self._survey, name))
            awaited = [self._running[name] for name in {*due, *self._first_round}]
            patience = timeout / 2 if self._first_round else min(timeout / 5, 0.5)
        if awaited:
            deadline = monotonic() + patience
            for finished in awaited:
                finished.wait(max(deadline - monotonic(), 0))
            with self._lock:
                if len(self._first_round) < len(self._patterns):  # one silent cluster must not hold up every search
                    self._first_round.clear()
        return self._state

    def _survey(self, name: str) -> None:
        started = monotonic()
        found: Mapping[str, Target] | str = self._surveys[name]
        try:
            found = resolve_indices(self._clusters[name], self._patterns[name], LONGEST_SURVEY)
            self.errors.pop(name, None)
        except ClusterError as error:
            self.errors[name] = error
            found = str(error) if isinstance(found, str) else found  # the last good survey still serves
        finally:
            with self._lock:
                self._stale_at[name] = monotonic() + min(max(FRESH_FOR, 20 * (monotonic() - started)), 5)
                self._first_round.discard(name)
                if found != self._surveys[name]:
                    self._surveys[name] = found
                    self._state = assemble(self._config, self._surveys)
                self._running[name].set()
