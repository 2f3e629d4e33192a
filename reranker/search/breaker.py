"""Rests late engines. Work that a caller gave up on may go on running, and would fill a node's search threads.

A late engine rests only for the query that it was late on. It rests for everyone only while a cheap probe is late too.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from time import monotonic

from reranker.cluster.threads import Workers, reset_after_fork
from reranker.engines.engine import Engine

SHORT_COOLDOWN, LONG_COOLDOWN = 3.0, 6.0  # seconds
_FORGOTTEN_AFTER = 30.0
_FEW = 8  # engines that can each have a request of their own. When more are late, the cluster is the cause.

Probe = Callable[[Sequence[Engine]], Collection[str]]  # gives the names of the engines that are late


@dataclass
class _Miss:
    engines: set[str]
    count: int
    at: float
    rests_until: float


class CircuitBreaker:
    def __init__(self, workers: Workers, probe: Probe, probe_time: float) -> None:
        self._workers, self._probe, self._probe_time = workers, probe, probe_time
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock()
        self._misses: dict[bytes, _Miss] = {}  # by query
        self._suspects: set[str] = set()  # late the last time that they were asked
        self._probed: set[str] = set()
        self._stuck: set[str] = set()
        self._last_search = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self._misses or self._suspects or self._stuck)

    def admit(self, query: bytes, timeout: float) -> tuple[set[str], set[str]]:
        """Which engines to leave out, and which to ask alone so that they hold up no others.

        Args:
            query: tells one search from another. It includes the timeout, so a caller who allows more still asks.
        """
        with self._lock:
            now = self._last_search = monotonic()
            self._misses = {own: miss for own, miss in self._misses.items() if now - miss.at < _FORGOTTEN_AFTER}
            resting = set(self._stuck) if timeout <= 2 * self._probe_time else set()
            alone = self._suspects | self._stuck
            miss = self._misses.get(query)
            if miss and now < miss.rests_until:
                resting |= miss.engines
            elif miss:
                alone |= miss.engines
        alone -= resting
        return resting, alone if len(alone) <= _FEW else set()

    def record(self, query: bytes, answered: Collection[str], late: Sequence[Engine]) -> None:
        names = {engine.name for engine in late}
        with self._lock:
            now = self._last_search = monotonic()
            self._suspects = self._suspects.difference(answered) | (names if len(names) <= _FEW else set())
            before = self._misses.get(query)
            if names:
                count = before.count + 1 if before else 1
                self._misses[query] = _Miss(names, count, now, now + _cooldown(count, bool(answered)))
            elif before and before.engines.issubset(answered):
                del self._misses[query]
            unprobed = [engine for engine in late if engine.name not in self._probed]
            self._probed |= names
        if unprobed:
            self._workers.start(partial(self._watch, unprobed))

    def _watch(self, engines: Sequence[Engine]) -> None:
        """Probes the engines until they answer, or until nobody searches any more."""
        try:
            while engines and monotonic() - self._last_search < _FORGOTTEN_AFTER:
                late = self._probe(engines)
                self._release([engine for engine in engines if engine.name not in late])
                engines = [engine for engine in engines if engine.name in late]
                with self._lock:
                    self._stuck.update(late)
        finally:
            self._release(engines)

    def _release(self, engines: Sequence[Engine]) -> None:
        with self._lock:
            for engine in engines:
                self._stuck.discard(engine.name)
                self._probed.discard(engine.name)


def _cooldown(misses: int, others_answered: bool) -> float:
    if misses > 2:
        return LONG_COOLDOWN
    if misses == 2 or others_answered:
        return SHORT_COOLDOWN
    return 0  # Every engine was late once, which may have been a pause of the whole cluster.
