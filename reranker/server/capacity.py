"""Limited things that requests wait for, such as the memory for replies. Only the event loop's thread uses these."""

import asyncio
from collections import deque
from dataclasses import dataclass

from reranker.server.refusals import Refusal


class Capacity:
    """So many units of something, given out in the order in which they are asked for."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.used = 0
        self.waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def try_take(self, units: int) -> bool:
        if self.waiting or self.used + units > self.limit:
            return False
        self.used += units
        return True

    async def take(self, units: int, seconds: float) -> bool:
        """False if they are not free within that time."""
        if self.try_take(units):
            return True
        turn = asyncio.get_running_loop().create_future()
        self.waiting.append((units, turn))
        try:
            await asyncio.wait([turn], timeout=max(seconds, 0))
        except asyncio.CancelledError:
            if turn.done():
                self.used -= units
            raise
        finally:
            if not turn.done():
                self.waiting.remove((units, turn))
            self.admit_waiting()
        return turn.done()

    def give_back(self, units: int) -> None:
        self.used -= units
        self.admit_waiting()

    def admit_waiting(self) -> None:
        while self.waiting and self.used + self.waiting[0][0] <= self.limit:
            wanted, turn = self.waiting.popleft()
            self.used += wanted
            turn.set_result(None)


class ReplyBudget:
    """Bytes for replies that are being made or sent. Small pages have their own, which large ones cannot take."""

    SMALL_PAGE = 20  # hits
    SMALL_REPLY = 1 << 20  # bytes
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
