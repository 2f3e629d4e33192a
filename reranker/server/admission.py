"""Admits the work that can finish in time and fits in memory. Only the event loop's thread uses these."""

import asyncio
from collections import deque
from dataclasses import dataclass
from math import inf
from time import monotonic

from reranker.server.refusals import Refusal

_TARGET = 0.15  # of the timeout: a search that takes longer is a sign of overload
_BASELINE_SECONDS = 60.0
_MANY_ENGINES = 100


class Capacity:
    """So many units of something, given out in the order in which they are asked for."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.used = 0
        self.waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def try_take(self, units: int) -> bool:
        is_free = not self.waiting and self.used + units <= self.limit
        self.used += units if is_free else 0
        return is_free

    async def take(self, units: int, seconds: float) -> bool:
        """False if they are not free within that time."""
        if self.try_take(units):
            return True
        entry = units, asyncio.get_running_loop().create_future()
        self.waiting.append(entry)
        try:
            await asyncio.wait([entry[1]], timeout=max(seconds, 0))
        except asyncio.CancelledError:
            self.used -= units if entry[1].done() else 0
            raise
        finally:
            if not entry[1].done():
                self.waiting.remove(entry)
            self.give_back(0)
        return entry[1].done()

    def give_back(self, units: int) -> None:
        self.used -= units
        while self.waiting and self.used + self.waiting[0][0] <= self.limit:
            wanted, turn = self.waiting.popleft()
            self.used += wanted
            turn.set_result(None)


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
            self._slots.give_back(0)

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


class ReplyBudget:
    """Bytes for replies that are being made or sent. Small pages have their own, which large ones cannot take."""

    SMALL_PAGE, SMALL_REPLY = 20, 1 << 20  # hits; bytes
    BYTES = 16 << 20  # for each of the two. While a reply is made, it takes about five times its size.

    def __init__(self) -> None:
        self._small, self._large = Capacity(self.BYTES), Capacity(self.BYTES)
        self._per_hit = {self._small: 20_000.0, self._large: 50_000.0}  # until replies have been seen

    async def reserve(self, hits: int, seconds: float) -> "Reservation":
        capacity = self._small if hits <= self.SMALL_PAGE else self._large
        hits = min(max(hits, 1), self.BYTES)
        guess = int(min(hits * self._per_hit[capacity], self.BYTES / 3))
        if not await capacity.take(guess, seconds):
            raise _too_many_bytes()
        return Reservation(capacity, hits, guess)

    def settle(self, reservation: "Reservation", size: int) -> None:
        """The reply is made, and has this many bytes. A few hits can make a large one too."""
        capacity = reservation.capacity
        self._per_hit[capacity] = max(size / reservation.hits, 0.95 * self._per_hit[capacity])
        if capacity is self._small and size > self.SMALL_REPLY:
            capacity = self._large
            if capacity.used > capacity.limit:
                reservation.release()
                raise _too_many_bytes()
        capacity.used += size  # first, so that nobody is let in on bytes that are not free
        reservation.release()
        reservation.capacity, reservation.size = capacity, size


@dataclass
class Reservation:
    capacity: Capacity
    hits: int
    size: int

    def release(self) -> None:
        self.capacity.give_back(self.size)
        self.size = 0


def _too_many_bytes() -> Refusal:
    return Refusal(429, "too many large replies are under way: try again shortly, or ask for fewer hits")


def _overloaded() -> Refusal:
    return Refusal(429, "there are more searches than can finish in time: try again shortly")
