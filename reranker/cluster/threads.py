"""Threads and connections that survive a fork, and never delay the end of the process."""

import asyncio
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")
_IDLE_SECONDS = 30


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_FORK_AWARE: WeakSet[ForkAware] = WeakSet()


def reset_after_fork(owner: ForkAware) -> None:
    """Has `owner.after_fork` called in each child process. A child inherits sockets and held locks, but no threads."""
    _FORK_AWARE.add(owner)


def _reset_all() -> None:
    for owner in list(_FORK_AWARE):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)


class Workers:
    """A thread pool. The standard one hangs after a fork, and makes Ctrl-C wait for requests that nobody needs."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = Lock()
        self._threads = 0
        self.unfinished = 0

    def start(self, job: Callable[[], None]) -> None:
        """Runs the job in the background."""
        with self._lock:
            self.unfinished += 1
            if self._threads < min(self.unfinished, self._limit):
                self._threads += 1
                Thread(target=self._work, name="reranker", daemon=True).start()
        self._jobs.put(job)

    async def run(self, job: Callable[[], T]) -> T:
        """Waits for the job without blocking the event loop. A job that is cancelled before it starts never does."""
        outcome = Future[T]()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job())
                except Exception as error:
                    outcome.set_exception(error)

        self.start(work)
        return await asyncio.wrap_future(outcome)

    def _work(self) -> None:
        while self._run_next() or not self._retire():
            pass

    def _run_next(self) -> bool:
        try:
            job = self._jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            return False
        try:
            job()
        except Exception:
            logging.getLogger("reranker").exception("a background job failed")
        finally:
            with self._lock:
                self.unfinished -= 1
        return True

    def _retire(self) -> bool:
        with self._lock:
            is_spare = self._threads > self.unfinished
            self._threads -= is_spare
        return is_spare
