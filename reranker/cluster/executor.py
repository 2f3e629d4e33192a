"""Runs many engines' tasks against one deadline, with as few requests as can be."""

import re
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Generic, TypeVar

from reranker.cluster.connection import Cluster
from reranker.cluster.messages import Call, Request, SearchResponse, Task, send
from reranker.cluster.threads import Workers
from reranker.errors import ClusterError, DeadlineExceeded

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_PATIENCE = 0.3  # the share of the time left after which a shared request is split
_NODE_LOST = re.compile(
    r"node_(disconnected|not_connected|closed)|connect_transport|no_shard_available|context_missing"
)


class MultiSearchExecutor(Generic[K, T]):
    """One slow item holds up a whole `_msearch`, and no setting of the cluster's keeps a deadline. So requests go
    together first; if the reply is late, each goes again alone, and whichever reply comes first counts.
    """

    def __init__(self, pool: Workers, tasks: Mapping[K, tuple[Cluster, Task[T]]], alone: Collection[K] = ()) -> None:
        self._pool, self._tasks, self._alone = pool, tasks, set(alone)
        self._replies: SimpleQueue[tuple[dict[K, Request], Any]] = SimpleQueue()
        self._waiting: dict[K, Request] = {}
        self._ready: list[K] = []
        self._retried: set[K] = set()
        self._outcomes: dict[K, T | ClusterError] = {}
        self.finished: dict[K, float] = {}

    def run(self, deadline: float) -> dict[K, T | ClusterError]:
        """Each task's result, or why it has none."""
        for key in self._tasks:
            self._advance(key, None)
        split_at = deadline
        while self._waiting and (now := monotonic()) < deadline:
            if now >= split_at:
                self._split(self._waiting.keys() - self._alone)
                split_at = deadline
            if self._ready and self._send(deadline):
                split_at = min(split_at, now + _PATIENCE * (deadline - now))
            try:
                self._receive(*self._replies.get(timeout=max(split_at - monotonic(), 0)))
            except Empty:
                continue
        return self._outcomes | {key: DeadlineExceeded("timed out: no answer in time", 504) for key in self._waiting}

    def _advance(self, key: K, reply: Any) -> None:
        task = self._tasks[key][1]
        try:
            self._waiting[key] = task.throw(reply) if isinstance(reply, ClusterError) else task.send(reply)
        except (StopIteration, ClusterError) as end:
            self._outcomes[key] = end.value if isinstance(end, StopIteration) else end
            self.finished[key] = monotonic()
            self._waiting.pop(key, None)
        else:
            self._ready.append(key)

    def _split(self, keys: Collection[K]) -> None:
        self._alone.update(keys)
        self._ready = list(dict.fromkeys([*self._ready, *keys]))

    def _send(self, deadline: float) -> bool:
        """Says whether any request was shared."""
        batches: dict[tuple[Any, ...], dict[K, Request]] = {}
        for key in self._ready:
            request = self._waiting[key]
            own = (key,) if key in self._alone or isinstance(request, Call) else ()
            batches.setdefault((self._tasks[key][0], type(request), *own), {})[key] = request
        self._ready = []
        for (cluster, *_), batch in batches.items():
            self._pool.start(partial(self._exchange, cluster, batch, deadline))
        return any(len(batch) > 1 for batch in batches.values())

    def _exchange(self, cluster: Cluster, batch: dict[K, Request], deadline: float) -> None:
        try:
            self._replies.put((batch, send(cluster, list(batch.values()), deadline - monotonic())))
        except Exception as error:
            self._replies.put((batch, error))

    def _receive(self, batch: dict[K, Request], replies: Any) -> None:
        pending = [key for key, request in batch.items() if self._waiting.get(key) is request]
        if isinstance(replies, DeadlineExceeded):
            return
        if isinstance(replies, ClusterError):
            if len(batch) > 1 and replies.status in (400, 403):  # one bad or forbidden item fails them all
                self._split([key for key in pending if key not in self._alone])
                return
            replies = [replies] * len(batch)
        elif isinstance(replies, Exception):
            raise replies
        by_key = dict(zip(batch, replies, strict=True))
        for key in pending:
            if _lost_a_node(by_key[key]) and key not in self._retried:  # a replica can answer
                self._retried.add(key)
                self._ready.append(key)
            else:
                self._advance(key, by_key[key])


def _lost_a_node(reply: Any) -> bool:
    problem = reply.problem if isinstance(reply, SearchResponse) else isinstance(reply, ClusterError) and str(reply)
    return bool(problem and _NODE_LOST.search(problem))
