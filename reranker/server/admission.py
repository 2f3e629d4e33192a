"""Admits the searches that can finish in time. Only the event loop's thread uses this."""

import asyncio
from math import inf
from time import monotonic

from reranker.server.capacity import Capacity
from reranker.server.refusals import Refusal

_TARGET = 0.15  # of the timeout: a search that takes longer is a sign of overload
_BASELINE_SECONDS = 60.0
_MANY_ENGINES = 100


class Admission:
    """Lets as many searches run at once as keep them fast. Others wait, if they can still finish in time.

    Args:
        most: searches that may run or wait.
        timeout: the server's, in seconds.
    """

    def __init__(self, most: int, timeout: float) -> None:
        self.most, self._timeout = most, timeout
        self._slots = Capacity(min(most, 8))
        self._floor = min(most, 4)
        self._slow_in_a_row = 0
        self._paused_refusals = 0
        self._moved_at = 0.0  # when a search last ended, or the limit was eased
        self._usual = 0.0  # seconds that a search has taken lately
        self._fastest, self._fastest_at = inf, 0.0

    @property
    def in_flight(self) -> int:
        return self._slots.used + len(self._slots.waiting)

    def expect(self, engines: int) -> None:
        """Until searches have been timed, the number of engines is the best guess at their cost."""
        if engines > _MANY_ENGINES:
            self._slots.limit = self._floor

    def check(self) -> None:
        """Refuses at once a search that would have to wait too long."""
        slots = self._slots
        if self.in_flight >= self.most:
            raise Refusal(429, f"{self.most} searches are under way, which is the limit: try again shortly")
        wait = (len(slots.waiting) + 1) * self._usual / slots.limit
        if slots.waiting and wait > self._longest_wait():
            raise _overloaded()

    async def enter(self) -> int:
        """Returns how many searches run now."""
        self.check()
        if self._slots.used + 1 > self._slots.limit:
            asyncio.get_running_loop().call_later(self._patience, self._ease)
        asked = monotonic()
        if not await self._slots.take(1, self._longest_wait()):
            raise _overloaded()
        if monotonic() - asked > self._longest_wait():  # searches have turned out slower meanwhile
            self._slots.give_back(1)
            raise _overloaded()
        return self._slots.used

    async def pause_refusal(self) -> None:
        """Clients that retry at once must not take all our time. So the more are refused, the longer that takes."""
        others = self._paused_refusals
        self._paused_refusals += 1
        try:
            await asyncio.sleep(max(min(0.01 * (others + 1), 0.25), min(0.0015 * others, 1)))
        finally:
            self._paused_refusals -= 1

    def leave(self, running: int, seconds: float | None) -> None:
        """`running` is what `enter` returned. `seconds` is None for work that says nothing about the load."""
        if seconds is not None:
            self._learn(running, seconds)
        self._slots.give_back(1)

    @property
    def _patience(self) -> float:
        return _TARGET * self._timeout

    def _ease(self) -> None:
        """If no search ends, a few slow ones may hold all the slots. One more search then shows whether others pass."""
        if self._slots.waiting and monotonic() - self._moved_at >= self._patience:
            self._moved_at = monotonic()
            self._slots.limit = min(max(self._slots.limit, self._slots.used + 1), self.most)
            self._slots.admit_waiting()

    def _learn(self, running: int, seconds: float) -> None:
        now, slots = monotonic(), self._slots
        self._moved_at = now
        self._usual += (seconds - self._usual) * (0.1 if self._usual else 1)
        if seconds <= self._fastest or now - self._fastest_at > _BASELINE_SECONDS:
            self._fastest, self._fastest_at = seconds, now
        # Searches that are slow even alone, as with a remote model, are no sign of overload.
        target = min(max(self._patience, 1.5 * self._fastest), 0.6 * self._timeout)
        self._slow_in_a_row = self._slow_in_a_row + 1 if seconds > target else 0
        if self._slow_in_a_row >= 3:  # overload slows every search, and one caller's slow query does not
            slots.limit = max(min(slots.limit, running * target / seconds), self._floor)  # Little's law
        elif slots.waiting and seconds < 0.7 * target:
            slots.limit = min(slots.limit + min(target / seconds, 4) / slots.limit, self.most)

    def _longest_wait(self) -> float:
        return max(0.9 * self._timeout - 2.2 * self._usual, 0.1 * self._timeout)


def _overloaded() -> Refusal:
    return Refusal(429, "there are more searches than can finish in time: try again shortly")
