"""Runs a model's work in background threads, so that the caller can leave at its deadline."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import partial
from threading import TIMEOUT_MAX
from typing import TypeVar

from reranker.cluster.threads import Workers
from reranker.errors import DeadlineExceeded

Item = TypeVar("Item")
Result = TypeVar("Result")


def too_late() -> DeadlineExceeded:
    return DeadlineExceeded("the model did not answer in time")


def seconds_left(deadline: float) -> float:
    """The time until a `time.monotonic()` value. Raises if there is none."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise too_late()
    return min(left, TIMEOUT_MAX)


def map_until(deadline: float, workers: Workers, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The result of `work` for each item, in order. At the deadline or the first error, waiting items are dropped."""
    seconds_left(deadline)  # start nothing for a caller who is already late
    futures: list[Future[Result]] = [Future() for _ in items]

    def run(item: Item, future: Future[Result]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    try:
        for item, future in zip(items, futures, strict=True):
            workers.start(partial(run, item, future))
        finished, unfinished = wait(futures, seconds_left(deadline), FIRST_EXCEPTION)
    finally:
        for future in futures:
            future.cancel()
    for future in finished:
        future.result()  # an error says more than lateness does
    if unfinished:
        raise too_late()
    return [future.result() for future in futures]
