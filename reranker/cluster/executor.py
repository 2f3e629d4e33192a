"""Runs many engines' tasks against one deadline, with as few requests as possible."""

from collections.abc import Collection, Hashable, Mapping
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from threading import Event
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

from reranker.cluster.connection import Cluster
from reranker.cluster.messages import Request, Search, SearchResponse, Sender, Task, can_share
from reranker.cluster.threads import Workers
from reranker.errors import Cancelled, ClusterError, DeadlineExceeded

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# A replica can answer in place of a node that has just gone.
_NODE_LOST = {
    "node_disconnected_exception", "node_not_connected_exception", "node_closed_exception",
    "connect_transport_exception", "no_shard_available_action_exception", "search_context_missing_exception",
}  # fmt: skip
# The body could not be read, whichever index it was for.
UNPARSABLE = {"parsing_exception", "x_content_parse_exception", "named_object_not_found_exception", "parse_exception"}


class Split(NamedTuple):
    """A task returns this to be replaced by smaller ones, on the same cluster."""

    tasks: Mapping[Any, Task[Any]]
    alone: bool  # whether each needs a request of its own


class MultiSearchExecutor(Generic[K, T]):
    """One slow item holds up a whole `_msearch`, and no setting of the cluster's keeps a deadline.

    So requests go together first. If that is late, it is cancelled, and each goes again alone.

    Args:
        tasks: each task, with the cluster that it asks.
        alone: the tasks that share no request from the start.
        patience: seconds after which a shared request is late.
        cancelled: once it is set, nothing more is sent.
    """

    def __init__(
        self,
        workers: Workers,
        tasks: Mapping[K, tuple[Cluster, Task[T | Split]]],
        *,
        alone: Collection[K] = (),
        patience: float = inf,
        cancelled: Event | None = None,
    ) -> None:
        self._workers = workers
        self._tasks = dict(tasks)
        self._alone = set(alone)
        self._patience = patience
        self._cancelled = cancelled
        self._replies: SimpleQueue[tuple[dict[K, Request], Any]] = SimpleQueue()
        self._waiting: dict[K, Request] = {}
        self._unsent: list[K] = []
        self._retried: set[K] = set()
        self._outcomes: dict[K, T | ClusterError] = {}
        self.finished: dict[K, float] = {}  # when each task ended

    def run(self, deadline: float) -> dict[K, T | ClusterError]:
        """Each task's result, or why it has none."""
        for key in list(self._tasks):
            self._advance(key, None)
        while self._waiting and monotonic() < deadline:
            if self._cancelled and self._cancelled.is_set():
                raise Cancelled("the caller has gone")
            self._send(deadline)
            try:
                batch, replies = self._replies.get(timeout=max(deadline - monotonic(), 0))
            except Empty:
                break
            self._receive(batch, replies)
        return self._outcomes | {key: DeadlineExceeded() for key in self._waiting}

    def _advance(self, key: K, reply: Any) -> None:
        task = self._tasks[key][1]
        try:
            self._waiting[key] = task.throw(reply) if isinstance(reply, ClusterError) else task.send(reply)
        except StopIteration as end:
            self._finish(key, end.value)
        except ClusterError as error:
            self._finish(key, error)
        else:
            self._unsent.append(key)

    def _finish(self, key: K, outcome: Any) -> None:
        self._waiting.pop(key, None)
        if not isinstance(outcome, Split):
            self._outcomes[key] = outcome
            self.finished[key] = monotonic()
            return
        if outcome.alone:
            self._alone.update(outcome.tasks)
        for part, task in outcome.tasks.items():
            self._tasks[part] = self._tasks[key][0], task
            self._advance(part, None)

    def _send(self, deadline: float) -> None:
        batches: dict[tuple[Any, ...], dict[K, Request]] = {}
        for key in self._unsent:
            request = self._waiting[key]
            shares = key not in self._alone and can_share(request)
            batch = (self._tasks[key][0], type(request), None if shares else key)
            batches.setdefault(batch, {})[key] = request
        self._unsent = []
        for (cluster, *_), requests in batches.items():
            exchange = partial(self._exchange, cluster, requests, deadline)
            if len(requests) == len(self._waiting) and cluster.keeps_deadline:
                exchange()  # nothing else is under way, and passing work between threads is slow
            else:
                self._workers.start(exchange)

    def _exchange(self, cluster: Cluster, batch: dict[K, Request], deadline: float) -> None:
        requests = list(batch.values())
        left = deadline - monotonic()
        is_shared = len(requests) > 1 or _is_combined(requests[0])
        is_worth_splitting = is_shared and left > 1.5 * self._patience
        sender = Sender(cluster, self._patience if is_worth_splitting else left, left, self._cancelled)
        try:
            replies: Any = sender.send(requests)
        except Exception as error:
            replies = error
        self._replies.put((batch, replies))

    def _receive(self, batch: dict[K, Request], replies: Any) -> None:
        if isinstance(replies, ClusterError):
            if len(batch) > 1 and _may_be_one_item(replies, batch.values()):
                self._send_alone(batch, replies)
                return
            replies = [replies] * len(batch)
        elif isinstance(replies, Exception):
            raise replies
        for key, reply in zip(batch, replies, strict=True):
            if isinstance(batch[key], Search) and _lost_a_node(reply) and key not in self._retried:
                self._retried.add(key)
                self._unsent.append(key)
            else:
                self._advance(key, reply)

    def _send_alone(self, batch: dict[K, Request], error: ClusterError) -> None:
        self._alone.update(batch)
        for key, request in batch.items():
            if isinstance(error, DeadlineExceeded) and _is_combined(request):
                self._advance(key, error)
            else:
                self._unsent.append(key)


def _is_combined(request: Request) -> bool:
    return isinstance(request, Search) and request.is_combined


def _may_be_one_item(error: ClusterError, requests: Collection[Request]) -> bool:
    """One slow, unparsable or forbidden item fails a whole request."""
    if error.type in UNPARSABLE:
        queries = [request.body.get("query") for request in requests if isinstance(request, Search)]
        return any(query != queries[0] for query in queries)
    return isinstance(error, DeadlineExceeded) or error.status in (400, 403)


def _lost_a_node(reply: Any) -> bool:
    problem = reply.problem if isinstance(reply, SearchResponse) else reply
    return isinstance(problem, ClusterError) and problem.root_type in _NODE_LOST
