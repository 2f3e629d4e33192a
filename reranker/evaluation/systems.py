"""The ways to search a set of engines that are compared: the cluster's own, each method, and each engine alone."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from time import perf_counter
from typing import Any

from reranker.config import LONGEST_TIMEOUT
from reranker.engines.recorded import RecordedEngine
from reranker.engines.selection import once_each
from reranker.errors import ClusterError, RerankerError, SearchError, some
from reranker.fusion.lists import RankedList
from reranker.fusion.methods import BASELINES, parse_method
from reranker.fusion.ranking import Hit
from reranker.prefetch import prefetch_map
from reranker.search.pipeline import SEARCH_DEPTH
from reranker.search.reranker import Reranker
from reranker.search.results import TopicResults

log = logging.getLogger(__name__)

Progress = Callable[[int], None]
NO_KEY = "(no key)"  # the id of every hit that has none. A rank would be another document's in another search.
_PAGE = 10  # hits in a timed search
_TIMED_TOPICS = 20
_PATIENCE = 10  # times the config's timeout, as in `run`: a slow answer is still scored
_THREADS = 4


@dataclass(frozen=True)
class System:
    """One row of the table."""

    name: str
    voters: Sequence[str]  # the engines that must answer
    options: Mapping[str, Any] = field(default_factory=dict)  # of its searches
    is_engine: bool = False  # one engine alone


class Systems:
    """Searches exactly as the wrapper does, but stops at the first failure.

    Args:
        reranker: Has the engines, the served method and any second stage.
        methods: Methods to compare with the served one.
    """

    def __init__(self, reranker: Reranker, methods: Sequence[str] = ()) -> None:
        self.reranker = reranker
        self._weights = reranker.config.all_weights()
        known = reranker.engines()
        self.engines = {engine.name: engine for engine in known}
        self.recorded = {engine.name for engine in known if isinstance(engine, RecordedEngine)}
        self.voters = [engine.name for engine in once_each(own for own in known if self._weights.get(own.name, 1))]
        # An engine that tuning has switched off is still part of what the cluster would search.
        working = once_each(own for own in known if own.name in self.voters or not own.problem)
        self._all_names = [engine.name for engine in working]
        self._methods = methods
        self._keyless: set[str] = set()  # the engines that have given a hit with no key

    @property
    def first_stage(self) -> System:
        """The served method."""
        return System(self.reranker.config.method, self.voters)

    @property
    def second_stage(self) -> System | None:
        if not self.reranker.pipeline.second_stage:
            return None
        return System(f"{self.first_stage.name}+rerank", self.voters, {"rerank": True})

    def all(self) -> list[System]:
        """The first is the one to compare with: the cluster's own search, or else the served method."""
        systems = self._baselines()
        seen = {system.name for system in systems}
        for method in (self.first_stage.name, *self._methods):
            parsed = str(parse_method(method))
            if parsed not in seen:
                seen.add(parsed)
                systems.append(System(method, self.voters, {"method": method}))
        if self.second_stage:
            systems.append(self.second_stage)
        taken = {system.name for system in systems}
        for name in self._all_names:
            options = {"method": "auto", "indices": name, "weights": {name: 1}}
            systems.append(System(f"{name} (engine)" if name in taken else name, [name], options, is_engine=True))
        return systems

    def results(
        self, systems: Sequence[System], topics: Mapping[str, str], size: int, with_documents: bool = False
    ) -> Iterator[tuple[str, dict[str, list[Hit]]]]:
        """Each topic's id, and each system's first `size` hits for it."""
        source: Any = True
        if not with_documents:
            source = ["id"] if self.recorded else False

        def ask(topic: str) -> tuple[str, dict[str, list[Hit]]]:
            options = {"size": size, "source": source, "track_total_hits": False}
            return topic, {system.name: self._search(system, topic, topics[topic], **options) for system in systems}

        return prefetch_map(ask, topics, lead=_THREADS, threads=_THREADS)

    def run(self, topics: Mapping[str, str], **options: Any) -> Iterator[TopicResults]:
        """`Reranker.run` of the first stage."""
        for topic in self.reranker.run(topics, allow_failures=True, rerank=False, **options):
            if topic.failures:
                raise _failure(topic.id, {name: ClusterError(why) for name, why in topic.failures.items()})
            table = topic.ranking.table
            table.lists = list(map(self._with_ids, table.votes.engines, table.lists))
            yield topic

    def ids_of_engine(self, system: System, topics: Mapping[str, str], size: int) -> Iterator[tuple[str, list[str]]]:
        """One engine's order needs no merging, so it is read in batches and without documents, which is faster."""
        (name,) = system.voters
        depth = size
        if self.engines[name].settings.vector:  # its neighbours depend on how many it is asked for
            depth = self.reranker.config.depth_of(name) or SEARCH_DEPTH
        for topic in self.run(topics, depth=depth, **system.options):
            yield topic.id, list(topic.ranking.doc_ids(size))

    def seconds(self, systems: Sequence[System], topics: Mapping[str, str], progress: Progress) -> dict[str, float]:
        """Each system's median time for a first page with its documents, one search at a time.

        Call this before `results`, which would fill the caches.
        """
        first, *others = topics
        for system in systems:  # opens the connections, and warms the models
            self._search(system, first, topics[first], size=_PAGE)
        sample = others[:: max(len(others) // _TIMED_TOPICS, 1)][:_TIMED_TOPICS] or [first]
        times: dict[str, list[float]] = {system.name: [] for system in systems}
        for number, topic in enumerate(sample):
            start = number % len(systems)  # the first to ask warms the cluster for the rest, so they take turns
            for system in (*systems[start:], *systems[:start]):
                started = perf_counter()
                self._search(system, topic, topics[topic], size=_PAGE)
                times[system.name].append(perf_counter() - started)
            progress(1)
        return {name: median(own) for name, own in times.items()}

    def doc_id(self, hit: Hit) -> str:
        """What the judgments call a hit."""
        own = hit.source.get("id") if hit.engine in self.recorded else None
        return self._id(hit.engine, own, hit.url)

    def warn_of_keys(self) -> None:
        """Call this once, after the searches."""
        if self._keyless:
            log.warning(
                "some hits of %s have no key, so they cannot be graded and count as not relevant: "
                "fill in that field, or choose another `key`",
                some(f"{name} (no {self.engines[name].key.path!r})" for name in sorted(self._keyless)),
            )
        by_id = [self.engines[name] for name in self._all_names if self.engines[name].key.path == "_id"]
        if len(by_id) > 1 and any(engine.settings.key is False for engine in by_id):
            log.warning(
                "with key = false, documents of %s that have the same _id share their grades: "
                "give each engine a key that is unique among them all",
                some(engine.name for engine in by_id),
            )

    def _id(self, engine: str, own: object, key: str) -> str:
        if not (own or key):
            self._keyless.add(engine)
        return str(own or key or NO_KEY)

    def _with_ids(self, engine: str, ranked: RankedList) -> RankedList:
        """So that the list does not name a hit by its rank."""
        if all(ranked.keys):
            return ranked
        pairs = zip(ranked.ids or [None] * len(ranked.keys), ranked.keys, strict=True)
        return replace(ranked, ids=[own if key else self._id(engine, own, key) for own, key in pairs])

    def _baselines(self) -> list[System]:
        live = [name for name in self._all_names if name not in self.recorded]
        if not live:
            return []
        options: dict[str, Any] = {"weights": {name: 1 for name in live if not self._weights.get(name, 1)}}
        if self.recorded:
            options["indices"] = ",".join(live)
            log.warning(
                "the opensearch rows search only the live engines, while the methods also have %s: "
                "to compare on the same documents, leave those out of `indices`",
                some(sorted(self.recorded), 5),
            )
        return [System(name, live, options | {"method": name}) for name in BASELINES]

    def _search(self, system: System, topic: str, text: str, **options: Any) -> list[Hit]:
        timeout = min(_PATIENCE * self.reranker.config.timeout, LONGEST_TIMEOUT)
        try:
            results = self.reranker.search(text, **{"rerank": False, "timeout": timeout, **system.options, **options})
        except SearchError as error:
            raise _failure(topic, error.errors) from None
        # A search skips an index that is closed or gone if a wildcard named it.
        skipped = {name: ClusterError("its index is closed or gone") for name in system.voters}
        errors = {name: error for name, error in skipped.items() if name not in results.weights} | results.errors
        if errors:
            raise _failure(topic, errors)
        return [] if results.by_text else results.hits  # as in `run`, a query that was not recorded has no results


def _failure(topic: str, errors: Mapping[str, RerankerError]) -> SearchError:
    """For engines or stages that failed. To go on without them would lower the scores."""
    why = f"{some(errors, 5)} failed on topic {topic} ({next(iter(errors.values()))})"
    return SearchError(f"{why}: fix that, or leave it out", errors, 503)
