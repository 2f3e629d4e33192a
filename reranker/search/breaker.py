"""CircuitBreaker late engines. Work that a caller gave up on goes on running, and would fill a node's search threads."""

from collections.abc import Collection
from dataclasses import dataclass
from threading import Lock
from time import monotonic

FIRST_REST, LATER_REST = 3.0, 6.0  # seconds


@dataclass
class _Strain:
    timeout: float  # the one that the engine missed. Callers who allow more still ask it.
    misses: int
    rests_until: float


class CircuitBreaker:
    def __init__(self) -> None:
        self._strained: dict[str, _Strain] = {}
        self._lock = Lock()

    def admit(self, engines: Collection[str], timeout: float) -> tuple[set[str], set[str]]:
        """Which engines to leave out, and which to ask alone so that they hold up no others."""
        resting: set[str] = set()
        with self._lock:
            now, strained = monotonic(), {name for name in self._strained if name in engines}
            for name in strained:
                strain = self._strained[name]
                if timeout <= strain.timeout and now < strain.rests_until:
                    resting.add(name)
                elif timeout == strain.timeout and strain.rests_until:
                    strain.rests_until = now + timeout  # one caller at a time finds out whether it is back
        return resting, strained - resting

    def record(self, answered: Collection[str], late: Collection[str], timeout: float) -> None:
        with self._lock:
            for name in [name for name in self._strained if name in answered]:
                del self._strained[name]
            for name in late:
                before = self._strained.get(name)
                misses = before.misses + 1 if before and before.timeout == timeout else 1
                # When every engine is late once, the query is the likelier cause.
                rest = LATER_REST if misses > 2 else FIRST_REST if answered or misses > 1 else 0
                self._strained[name] = _Strain(timeout, misses, rest and monotonic() + rest)
