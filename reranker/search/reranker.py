"""`Reranker`: ask every engine, decide which results are the same, fuse the ranks, fetch the page."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

from reranker.cluster.connection import CONNECTIONS, Client, Cluster
from reranker.cluster.threads import Workers
from reranker.config import Config, load_config
from reranker.engines import recorded, templates
from reranker.engines.catalog import LONGEST_SURVEY, Catalog
from reranker.engines.live import WINDOW
from reranker.engines.query import FetchOptions, Json, SearchQuery
from reranker.engines.resolution import Engine, once_each, select
from reranker.errors import ClusterError, InputError, SearchError, some
from reranker.formats.text import PathLike
from reranker.fusion.lists import check_weights, merge
from reranker.fusion.methods import METHODS
from reranker.fusion.ranking import Hit, Ranking
from reranker.identity.rules import Identity
from reranker.prefetch import prefetch_map
from reranker.search.breaker import CircuitBreaker
from reranker.search.pipeline import EngineSet, Inquiry

SEARCH_DEPTH, RUN_DEPTH = 100, 1000
_RESULTS_PER_BATCH = 20_000


@dataclass
class Results:
    hits: list[Hit]
    total: int  # the length of the fused list
    failures: dict[str, str]  # why each engine that failed, wholly or partly, did
    method: str
    weights: dict[str, float]  # of every engine that was asked
    cut: list[str]  # engines that had more results than the depth
    max_score: float | None = None
    by_text: bool = False  # no engine had recorded the query, so results were ranked by their titles and snippets
    aggregations: Json | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # until each engine's answer


@dataclass
class TopicResults:
    id: str
    text: str
    ranking: Ranking
    failures: dict[str, str]
    cut: list[str]
    is_unknown: bool  # all engines are recorded, and none has this query


class Reranker:
    """Searches many indices as one. It is safe to share between threads.

    Args:
        client: an `opensearchpy.OpenSearch`, or a URL.
        indices: names and patterns, such as "docs,forum-*,logs=logs-*".
        key: the field by which results are the same, or `_id`. By default "url", or what an index of ours stores.
        method: such as "rrf" (the default) or "rrf(k=20)".
        depth: how many results each engine gives: by default 100 in `search` and 1,000 in `run`.
        timeout: seconds for a whole search; by default 3.
    """

    def __init__(
        self,
        client: Client | str | None = None,
        indices: str | Sequence[str] | None = None,
        key: str | None = None,
        method: str | None = None,
        depth: int | None = None,
        timeout: float | None = None,
        weights: Mapping[str, float] | None = None,
        *,
        identity: Identity | None = None,
        config: Config | None = None,
    ) -> None:
        config = config or Config()
        self.config = config = config.overridden(
            indices=indices if isinstance(indices, str | None) else ",".join(indices),
            key=key,
            method=method,
            depth=depth,
            timeout=timeout,
            weights=config.weights | dict(weights or {}),
        )
        sources = {"default": config.cluster_at(client) if isinstance(client, str | None) else client}
        self.clusters = {name: Cluster(source) for name, source in (config.clusters | sources).items() if source}
        self._identity = identity or config.identity.build()
        own_templates = (engine.template for engine in config.engines.values() if engine.template)
        self._params = {"relevant"}.union(*map(templates.placeholders, own_templates)) - {"query", "filter"}
        self._pool = Workers(2 * CONNECTIONS)
        self.catalog = Catalog(config, self.clusters, self._pool)
        self._rests = CircuitBreaker()
        self._readable: frozenset[str] | None = None
        self._has_started = False

    @classmethod
    def from_config(cls, path: PathLike, client: Client | str | None = None, **options: Any) -> Self:
        """Reads a `reranker.toml`. Arguments of the constructor override it."""
        return cls(client, config=load_config(path), **options)

    def engines(self, timeout: float = 2 * LONGEST_SURVEY) -> list[Engine]:
        """The engines that there are now. Until a first call succeeds, mistakes in naming them are errors."""
        engines, mistakes = self.catalog.current(timeout)
        if not self._has_started:
            weights = self.config.all_weights()
            wrong = [InputError(e.problem) for e in engines if e.is_mistake and weights.get(e.name, 1)]
            if mistakes or wrong:
                raise (mistakes + wrong)[0]
            self._has_started = any(not engine.problem for engine in engines)
        return engines if self._readable is None else [engine for engine in engines if engine.name in self._readable]

    def describe(self) -> list[Json]:
        """A row for each engine, with its problem if it has one."""
        engines, mistakes = self.catalog.current(2 * LONGEST_SURVEY)
        if mistakes or (self.catalog.errors and len(self.clusters) == 1):
            raise [*self.catalog.errors.values(), *mistakes][0]
        sizes = self._everyone(engines).count(monotonic() + LONGEST_SURVEY)
        return [
            {
                "engine": engine.name,
                "index": engine.target,
                "kind": engine.kind + (f", {engine.model.partition('(')[0]}" if engine.model else ""),
                "size": None if isinstance(size := sizes[engine.name], ClusterError) else size,
                "key": None if engine.settings.key is False else engine.key.path,
                "problem": engine.problem or (str(size) if isinstance(size, ClusterError) else None),
            }
            for engine in engines
        ]

    def search(
        self,
        query: str | Json,
        size: int = 10,
        from_: int = 0,
        *,
        indices: str | None = None,
        method: str | None = None,
        weights: Mapping[str, float] | None = None,
        depth: int | None = None,
        timeout: float | None = None,
        filter: Json | list[Json] | None = None,
        post_filter: Json | None = None,
        params: Json | None = None,
        source: Any = True,
        highlight: Json | None = None,
        aggs: Json | None = None,
        typed_keys: bool = False,
        started: float | None = None,
    ) -> Results:
        """One page of the fused list. `indices` chooses among this Reranker's engines.

        `started` is a `time.monotonic()` from which the timeout counts, for a caller who has used some of it.
        An engine that fails is named in `failures`. If all do, this raises SearchError.
        """
        started = started or monotonic()
        if not all(isinstance(number, int) and number >= 0 for number in (size, from_)) or size > WINDOW:
            raise InputError(f"size must be a whole number from 0 to {WINDOW:,}, and from 0 or more")
        timeout = self.config.timeout if timeout is None else Config().overridden(timeout=timeout).timeout
        formula = METHODS.parse(self.config.method if method is None else method)
        question, showing = self._question(query, filter, post_filter, params), FetchOptions(source, highlight)
        panel = self._panel(timeout, indices, weights, depth, SEARCH_DEPTH)
        inquiry = Inquiry(panel, question, showing, aggs)
        inquiry.ask(started, timeout, self._rests)
        while True:  # an engine that fails in the fetch loses its votes, which changes the page
            ranking = Ranking(merge(inquiry.lists(), self._identity, panel.weights, self.config.repeats), formula)
            hits = ranking[from_ : from_ + size]
            if inquiry.fetch(hits, started + timeout):
                break
        aggregations = inquiry.aggregate(started + timeout, typed_keys)
        return Results(
            hits,
            len(ranking),
            inquiry.failures(),
            str(formula),
            panel.weights,
            inquiry.cut(),
            float(ranking.scores(1)[0]) if len(ranking) else None,
            inquiry.by_text,
            aggregations,
            inquiry.seconds,
        )

    def run(
        self, topics: Mapping[str, str], *, params: Mapping[str, Json] | None = None, allow_failures: bool = False
    ) -> Iterator[TopicResults]:
        """The whole fused list for each topic, without documents. `params` gives a topic's params by its id."""
        panel = self._panel(2 * LONGEST_SURVEY, None, None, None, RUN_DEPTH)
        formula, items = METHODS.parse(self.config.method), list(topics.items())
        expected = sum(10 if e.kind == "recorded" else panel.depths[e.name] for e in panel.engines)
        step = min(max(_RESULTS_PER_BATCH // expected, 1), 100)

        def ask(batch: list[tuple[str, str]]) -> list[Inquiry]:
            questions = (self._question(text, None, None, (params or {}).get(id_)) for id_, text in batch)
            inquiries = [Inquiry(panel, question) for question in questions]
            panel.ask_all(inquiries, monotonic() + self.config.timeout * max(len(batch), 10))
            return inquiries

        batches = [items[start : start + step] for start in range(0, len(items), step)]
        for batch, inquiries in zip(batches, prefetch_map(ask, batches, lead=2, threads=2), strict=True):
            for (id_, text), inquiry in zip(batch, inquiries, strict=True):
                table = merge(inquiry.lists(), self._identity, panel.weights, self.config.repeats)
                if (failures := inquiry.failures()) and not allow_failures:
                    why = f"{some(failures)} failed on topic {id_} ({next(iter(failures.values()))})"
                    raise SearchError(f"{why}: mend that, or pass --allow-failures", failures, 503)
                yield TopicResults(id_, text, Ranking(table, formula), failures, inquiry.cut(), inquiry.is_unknown())

    def recorded_queries(self, prefix: str | None = None, most: int = 10**9) -> list[str]:
        """The queries that recorded engines hold: all, or those with the words typed so far."""
        timeout = self.config.timeout if prefix is not None else 600
        panel = self._panel(timeout, None, None, None, SEARCH_DEPTH)
        groups: dict[str, list[Engine]] = {}
        for engine in panel.engines:
            if engine.kind == "recorded" and not engine.problem:
                groups.setdefault(engine.settings.cluster, []).append(engine)
        found = (
            panel.run_one(own[0], recorded.queries(own, prefix, most), monotonic() + timeout) for own in groups.values()
        )
        return sorted({query for queries in found for query in queries}, key=str.casefold)[:most]

    def for_caller(self, authorization: str, readable: frozenset[str] | None = None) -> Self:
        """A view that sends a caller's credentials to the clusters marked for it, and has only the given engines."""
        view = copy(self)
        view.clusters = {name: cluster.for_caller(authorization) for name, cluster in self.clusters.items()}
        view._readable = readable
        return view

    def refusals(self, names: Collection[str]) -> dict[str, int | None]:
        """For each of these engines, the HTTP status with which its cluster refuses to search it, or None."""
        engines = [engine for engine in self.engines(self.config.timeout) if engine.name in names]
        return self._everyone(engines).probe(monotonic() + self.config.timeout / 3)

    def is_able(self) -> bool:
        """Whether some engine was sound when its cluster was last asked, a few seconds ago at most."""
        engines, _ = self.catalog.current(self.config.timeout)
        return any(not engine.problem and engine.settings.cluster not in self.catalog.errors for engine in engines)

    def cluster_version(self) -> Json:
        with suppress(ClusterError, KeyError):  # it takes a permission that searching does not
            cluster = self.clusters.get("default") or next(iter(self.clusters.values()))
            return dict(cluster.json("GET", "/", None, self.config.timeout)["version"])
        return {"distribution": "opensearch", "number": "2.19.0"}

    def close(self) -> None:
        for cluster in self.clusters.values():
            cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _question(self, query: Any, filter: Any, post_filter: Json | None, params: Json | None) -> SearchQuery:
        for name, value in (params or {}).items():
            if name not in self._params:
                raise InputError(f"no engine's template takes the param {name!r}: remove it, or check its name")
            if not templates.is_value(value):
                raise InputError(f"the param {name!r} holds an object: send text, numbers, or lists of them")
        filters = filter if isinstance(filter, list) else [filter] if filter else []
        return SearchQuery(query, filters, post_filter, params or {})

    def _everyone(self, engines: list[Engine]) -> EngineSet:
        return EngineSet(self._pool, self.clusters, engines, {}, {}, ())

    def _panel(
        self, timeout: float, indices: str | None, weights: Mapping[str, float] | None, depth: int | None, default: int
    ) -> EngineSet:
        """The engines that take part, with their weights and depths."""
        engines = self.engines(timeout)
        if weights:
            check_weights(weights, (engine.name for engine in engines))
        chosen = self.config.all_weights() | dict(weights or {})
        named = select(engines, indices) if indices else engines
        voting = once_each(engine for engine in named if chosen.get(engine.name, 1))
        if not voting:
            raise InputError("there is no engine with a weight above 0: check the indices and weights")
        depths = {
            e.name: (e.settings.depth or self.config.depth or default) if depth is None else depth for e in voting
        }
        if not all(isinstance(own, int) and 1 <= own <= WINDOW for own in set(depths.values())):
            raise InputError(f"depth must be a whole number from 1 to {WINDOW:,}")
        shares = {engine.name: float(chosen.get(engine.name, 1)) for engine in voting}
        return EngineSet(self._pool, self.clusters, voting, shares, depths, self._identity.content)
