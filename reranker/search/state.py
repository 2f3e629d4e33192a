"""What the stages of the pipeline share: who asks, which engines take part, and what has happened so far."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from threading import Event
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from reranker.cluster.connection import Cluster
from reranker.cluster.executor import UNPARSABLE, MultiSearchExecutor
from reranker.cluster.messages import Task
from reranker.cluster.threads import Workers
from reranker.config import Config
from reranker.dsl.grammar import Json
from reranker.dsl.source import SourceFilter
from reranker.dsl.text import QueryText, read_text
from reranker.engines.engine import Engine, EngineResult, Source
from reranker.engines.request import SearchRequest
from reranker.errors import ClusterError, RerankerError
from reranker.fusion.methods import BASELINES, Method
from reranker.fusion.ranking import Hit
from reranker.identity.rules import Identity
from reranker.search.engine_set import EngineSet

K = TypeVar("K", bound=Hashable)
Copy = tuple[EngineResult, int]  # a row of a result

PATIENCE = 0.3  # the share of the timeout after which a shared request is split
GLOBAL_IDF = "dfs_query_then_fetch"
UNAVAILABLE = {"index_closed_exception", "index_not_found_exception"}
# These arise before any document is read, so their messages can quote none.
_SAFE_TO_SHOW = UNPARSABLE | UNAVAILABLE | {
    "", "timeout_exception", "content_too_long_exception",
    "query_shard_exception", "security_exception", "rejected_execution_exception",
    "action_request_validation_exception", "no_shard_available_action_exception", "search_context_missing_exception",
}  # fmt: skip


@dataclass(frozen=True)
class Caller:
    clusters: Mapping[str, Cluster]  # with the credentials that the searches carry
    id: bytes = b""  # empty where all callers have the same rights
    readable: frozenset[str] | None = None  # the engines that they may learn of, if not all
    is_unsure: bool = False  # their right to some engine could not be checked in time


class Page(NamedTuple):
    """A hit before its document is fetched, with all its copies. The first is the one to show."""

    hit: Hit
    copies: list[Copy]


@dataclass(eq=False)
class SearchState:
    request: SearchRequest
    caller: Caller
    config: Config
    identity: Identity
    workers: Workers
    method: Method
    engine_set: EngineSet
    weights: dict[str, float]
    default_depth: int
    started: float
    timeout: float
    cancelled: Event | None = None
    skips_unavailable: bool = True
    list_share: float = 1.0  # of the timeout, that the first stage may take

    engines: list[Engine] = field(default_factory=list)  # those that are asked
    alone: set[str] = field(default_factory=set)  # those of them that share no request, as they were late just now
    resting: set[str] = field(default_factory=set)  # and those that are left out for that reason
    source: SourceFilter = field(default=SourceFilter())  # what the stages need of each document that is shown
    index_boosts: dict[str, float] = field(default_factory=dict)
    factors: dict[str, float] = field(default_factory=dict)  # how well each engine suits the query
    selection: dict[str, Json] = field(default_factory=dict)  # and why, for `explain`
    search_type: str | None = None
    by_text: bool = False
    rounds: list[dict[Source, EngineResult]] = field(default_factory=list)  # each deeper than the one before
    errors: dict[str, RerankerError] = field(default_factory=dict)  # of the engines and stages that failed
    notes: dict[str, RerankerError] = field(default_factory=dict)  # failures that cost an engine none of its votes
    skipped: set[str] = field(default_factory=set)  # engines that take no part after all
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def deadline(self) -> float:
        return self.started + self.timeout

    @property
    def list_deadline(self) -> float:
        """For the engines' lists. It leaves time to fetch the page."""
        left = self.deadline - monotonic()
        reserve = min(0.3 * left, 0.5) if self.engine_set.live else 0
        return self.deadline - max(reserve, (1 - self.list_share) * left)

    @property
    def is_baseline(self) -> bool:
        return self.method.name in BASELINES

    @cached_property
    def words(self) -> QueryText:
        request = self.request
        if request.dsl is None:
            return QueryText(str(request.query or ""))
        return read_text(request.dsl, self.engine_set.exact_fields)

    def after(self, share: float) -> float:
        """The moment at which this share of the time that is left will have passed."""
        now = monotonic()
        return now + share * (self.deadline - now)

    def depth_of(self, engine: Engine) -> int:
        return self.request.depth or engine.settings.depth or self.config.depth or self.default_depth

    def answering(self) -> list[Engine]:
        """The engines that have not failed."""
        return [engine for engine in self.engines if engine.name not in self.errors and engine.name not in self.skipped]

    def executor(
        self, tasks: Mapping[K, tuple[str, Task[Any]]], alone: Collection[K] = (), may_split: bool = True
    ) -> MultiSearchExecutor[K, Any]:
        """`tasks` has the name of each one's cluster."""
        clusters = self.caller.clusters
        return MultiSearchExecutor(
            self.workers,
            {key: (clusters[cluster], task) for key, (cluster, task) in tasks.items()},
            alone=alone,
            patience=PATIENCE * self.timeout if may_split else inf,
            cancelled=self.cancelled,
        )

    def fail(self, engines: Iterable[Engine], error: RerankerError) -> None:
        """These engines lose their votes."""
        is_unavailable = isinstance(error, ClusterError) and error.type in UNAVAILABLE
        for engine in engines:
            if is_unavailable and engine.is_optional and self.skips_unavailable:
                self.skipped.add(engine.name)
            else:
                self.errors[engine.name] = self.redacted([engine], error)

    def replace(self, old: EngineResult, new: EngineResult | None) -> None:
        """Puts a newer result in the place of one. With None, its engine leaves every round."""
        for results in self.rounds:
            for source, result in list(results.items()):
                if new is None and result.engines[0] is old.engines[0]:
                    del results[source]
                elif new and result is old:
                    results[source] = new

    def redacted(self, engines: Sequence[Engine], error: RerankerError) -> RerankerError:
        is_filtered = self.request.filters or any(engine.is_filtered for engine in engines)
        return redacted(error) if is_filtered else error

    def all_errors(self) -> dict[str, RerankerError]:
        """With those of the engines that answered only in part."""
        results = self.rounds[-1].values() if self.rounds else ()
        partial = {
            engine.name: self.redacted([engine], result.problem)
            for result in results
            if result.problem
            for engine in result.engines
        }
        return dict(sorted((partial | self.notes | self.errors).items()))


def redacted(error: RerankerError) -> RerankerError:
    """A cluster's error can quote a document that a filter hides. Then only its type is passed on."""
    if not isinstance(error, ClusterError) or error.root_type in _SAFE_TO_SHOW:
        return error
    message = f"{error.root_type}: the reason is not shown, because it could quote a document outside the filter"
    return ClusterError(message, error.status, error.type, error.root_type)
