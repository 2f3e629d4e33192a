"""The engines that exist now. Indices appear and vanish, so the clusters are asked again every few seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from threading import Event, Lock
from time import monotonic

from reranker.cluster.connection import Cluster
from reranker.cluster.discovery import resolve_indices
from reranker.cluster.threads import Workers, reset_after_fork
from reranker.config import Config
from reranker.engines.inspection import Discovered
from reranker.engines.resolution import Resolved, patterns_by_cluster, resolve
from reranker.engines.selection import select
from reranker.errors import ClusterError, DeadlineExceeded, InputError, UnknownIndexError, unknown
from reranker.patterns import matches_any

FRESH_FOR = 2.0  # seconds. Longer where discovery is slow, so that it takes a small part of a cluster's time.
LONGEST_DISCOVERY = 30.0


@dataclass
class _Watch:
    """What is known of one cluster."""

    patterns: list[str]
    found: Discovered = field(default=DeadlineExceeded("timed out: the cluster has not said what indices it has"))
    error: ClusterError | None = None  # of the last try
    asked_at: float = -inf
    stale_at: float = 0.0  # infinite while it is being asked
    answered: Event = field(default_factory=Event)
    is_new: bool = True


class Catalog:
    """`only` chooses among the config's engines, as a request's path does."""

    def __init__(self, config: Config, clusters: Mapping[str, Cluster], workers: Workers, only: str | None = None):
        self._config, self._clusters, self._workers, self._only = config, clusters, workers, only
        self._watches = {name: _Watch(patterns) for name, patterns in patterns_by_cluster(config).items()}
        if not self._watches:
            raise InputError("no engines are named: pass `indices`, or list them in the config")
        for name in self._watches.keys() - clusters.keys():
            if name == "default":
                raise InputError('no cluster is named: pass a client or URL, or set cluster = "..." in the config')
            raise unknown("cluster", name, clusters)
        self._resolved = self._resolve()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()
        for watch in self._watches.values():
            watch.stale_at = 0.0

    @property
    def errors(self) -> dict[str, ClusterError]:
        """Why each cluster that did not answer the last time did not."""
        return {name: watch.error for name, watch in self._watches.items() if watch.error}

    def current(self, timeout: float) -> Resolved:
        """A caller who finds the engines stale waits a little for fresh ones."""
        now = monotonic()
        watches = self._watches.values()
        if all(now < watch.stale_at and not watch.is_new for watch in watches):
            return self._resolved
        is_first = any(watch.is_new for watch in watches)
        awaited = self._ask_stale() + [watch.answered for watch in watches if watch.is_new]
        _wait(awaited, timeout / 2 if is_first else min(timeout / 5, 0.5))
        if not all(watch.is_new for watch in watches):  # one silent cluster must not hold up every search
            for watch in watches:
                watch.is_new = False
        return self._resolved

    def refreshed(self, timeout: float) -> Resolved:
        """The engines as they are at this moment, if the clusters say so in time."""
        deadline = monotonic() + timeout
        _wait([watch.answered for watch in self._watches.values() if watch.stale_at == inf], timeout)
        self.mark_stale()
        self._ask_stale()
        _wait([watch.answered for watch in self._watches.values()], deadline - monotonic())
        return self._resolved

    def mark_stale(self) -> None:
        with self._lock:
            for watch in self._watches.values():
                if watch.stale_at != inf:
                    watch.stale_at = 0.0

    def may_serve(self, expression: str) -> bool:
        """Whether a new index that the expression names would be served."""
        patterns = [pattern for watch in self._watches.values() for pattern in watch.patterns]
        return any(matches_any(patterns, name.strip()) for name in expression.split(","))

    def responsive(self, timeout: float) -> set[str]:
        """The clusters that answered when last asked, a few seconds ago at most, and have not kept us waiting since."""
        self._ask_stale()
        for watch in self._watches.values():
            watch.answered.wait(max(watch.asked_at + timeout - monotonic(), 0))
        return {name for name, watch in self._watches.items() if watch.answered.is_set() and not watch.error}

    def _ask_stale(self) -> list[Event]:
        with self._lock:
            due = {name: watch for name, watch in self._watches.items() if monotonic() >= watch.stale_at}
            for name, watch in due.items():
                watch.stale_at, watch.asked_at, watch.answered = inf, monotonic(), Event()
                self._workers.start(partial(self._discover, name, watch))
        return [watch.answered for watch in due.values()]

    def _discover(self, name: str, watch: _Watch) -> None:
        found = watch.found
        try:
            # A cluster that was silent may be back, and a request that it has lost would never show that.
            timeout = self._config.timeout if isinstance(watch.error, DeadlineExceeded) else LONGEST_DISCOVERY
            found = resolve_indices(self._clusters[name], watch.patterns, max(timeout, 5))
            watch.error = None
        except ClusterError as error:
            watch.error = error
            if isinstance(found, ClusterError):  # otherwise the last good answer still serves
                found = error
        finally:
            self._finish(watch, found)

    def _finish(self, watch: _Watch, found: Discovered) -> None:
        with self._lock:
            try:
                if found != watch.found:
                    watch.found = found
                    self._resolved = self._resolve()
            finally:
                watch.stale_at = monotonic() + min(max(FRESH_FOR, 20 * (monotonic() - watch.asked_at)), 5)
                watch.is_new = False
                watch.answered.set()

    def _resolve(self) -> Resolved:
        discovered = {name: watch.found for name, watch in self._watches.items()}
        forwarding = [name for name, cluster in self._clusters.items() if cluster.forwards]
        engines, mistakes = resolve(self._config, discovered, forwarding)
        if not self._only:
            return Resolved(engines, mistakes)
        try:
            return Resolved(select(engines, self._only), mistakes)
        except UnknownIndexError as error:
            is_known = not any(isinstance(found, ClusterError) for found in discovered.values())
            return Resolved([], [error]) if is_known else Resolved([own for own in engines if own.problem], [])


def _wait(events: list[Event], seconds: float) -> None:
    deadline = monotonic() + seconds
    for event in events:
        event.wait(max(deadline - monotonic(), 0))
