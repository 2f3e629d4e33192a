"""`Reranker`: the front of the pipeline."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from threading import Event
from time import monotonic
from typing import Any, Self

import msgspec

from reranker.cluster.clients import Client
from reranker.cluster.connection import Cluster
from reranker.cluster.direct import CONNECTIONS
from reranker.cluster.threads import Workers
from reranker.config import LONGEST_TIMEOUT, Config, RerankConfig, load_config
from reranker.dsl.grammar import Json
from reranker.engines.catalog import LONGEST_DISCOVERY, Catalog
from reranker.engines.engine import Engine
from reranker.engines.request import SearchRequest
from reranker.engines.resolution import Resolved, names_own_engines
from reranker.errors import InputError, MissingFieldError, SearchError, some, unknown
from reranker.formats.text import PathLike
from reranker.identity.rules import Identity
from reranker.prefetch import prefetch_map
from reranker.search import listing
from reranker.search.embed import vectors_of
from reranker.search.pipeline import RUN_DEPTH, Pipeline
from reranker.search.rerank import ScoringFunction, SecondStage
from reranker.search.results import Results, TopicResults

_RESULTS_PER_BATCH = 20_000
_OPTIONS = {own.name for own in fields(SearchRequest) if own.init}


class Reranker:
    """Searches many indices as one. It is safe to share between threads, and to use after a fork.

    Args:
        client: an `opensearchpy.OpenSearch`, or a URL.
        indices: names and patterns, such as "docs,forum-*,logs=logs-*".
        key: the field by which results are the same, or `_id`. By default "url", or what an index of ours stores.
        method: such as "auto" (the default) or "rrf(k=20)".
        depth: how many pages of each engine are fused: by default 100 in `search` and 1,000 in `run`.
        timeout: seconds for a whole search; by default 3.
        weights: each engine's weight, by name; by default 1.
        rerank: the second stage: a model's name or folder, or a function from a query and texts to their scores.
        identity: the rules for when two results are the same.
        config: settings that the other arguments override.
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
        rerank: str | ScoringFunction | None = None,
        identity: Identity | None = None,
        config: Config | None = None,
    ) -> None:
        config = config or Config()
        names = indices if isinstance(indices, str | None) else ",".join(indices)
        only = names if names and names_own_engines(config, names) else None
        self.config = config = config.overridden(
            indices=None if only else names,
            key=key,
            method=method,
            depth=depth,
            timeout=timeout,
            weights=config.weights | dict(weights or {}),
        )
        sources = {"default": config.cluster_at(client) if isinstance(client, str | None) else client}
        self.clusters = {name: Cluster(source) for name, source in (config.clusters | sources).items() if source}
        workers = Workers(2 * CONNECTIONS)
        self.pipeline = Pipeline(
            config,
            self.clusters,
            Catalog(config, self.clusters, workers, only),
            workers,
            identity or config.identity.build(),
            _second_stage(config.rerank, rerank),
        )
        self.pipeline.embedders.load(engine.vector for engine in config.engines.values())
        self._async_workers = Workers(CONNECTIONS)
        self._has_started = False

    @classmethod
    def from_config(cls, path: PathLike, client: Client | str | None = None, **options: Any) -> Self:
        """Reads a `reranker.toml`. Arguments of the constructor override it."""
        return cls(client, config=load_config(path), **options)

    def search(self, query: str | Json, size: int = 10, from_: int = 0, **options: Any) -> Results:
        """One page of results.

        An engine that fails is named in `failures`. If all do, this raises SearchError.

        Args:
            query: plain text, which is never read as syntax, or a query DSL dict.
            size: how many hits to return.
            from_: how many to skip first.
            options: any others of `SearchRequest`, such as `filter`, `sort`, `aggs`, `method` or `timeout`.
        """
        return self._search(_request(query, size, from_, options), monotonic())

    async def asearch(self, query: str | Json, size: int = 10, from_: int = 0, **options: Any) -> Results:
        """`search`, for asyncio. If the task is cancelled, no more requests are sent for it."""
        request, started, cancelled = _request(query, size, from_, options), monotonic(), Event()
        try:
            return await self._async_workers.run(lambda: self._search(request, started, cancelled))
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def run(
        self,
        topics: Mapping[str, str],
        *,
        params: Mapping[str, Json] | None = None,
        allow_failures: bool = False,
        **options: Any,
    ) -> Iterator[TopicResults]:
        """The whole fused list for each topic, up to the depth and without documents.

        Args:
            topics: each topic's text by its id.
            params: a topic's params by its id.
            allow_failures: go on when an engine fails.
            options: those of `search` that choose and order results, such as `indices`, `method` or `rerank`.
        """
        expected = sum(10 if engine.scale is None else self.config.depth or RUN_DEPTH for engine in self.engines())
        step = min(max(_RESULTS_PER_BATCH // max(expected, 1), 1), 100)
        items = list(topics.items())
        shared = {
            "timeout": min(self.config.timeout * max(step, 10), LONGEST_TIMEOUT),
            "track_total_hits": False,
        } | options

        def read(batch: list[tuple[str, str]]) -> list[Any]:
            requests = [_request(text, 1, 0, shared | {"params": (params or {}).get(id_)}) for id_, text in batch]
            searches = [self.pipeline.begin(request, self.pipeline.operator, monotonic()) for request in requests]
            self.pipeline.run(searches)
            return list(zip((id_ for id_, _ in batch), searches, strict=True))

        batches = (items[start : start + step] for start in range(0, len(items), step))
        for id_, search in (pair for pairs in prefetch_map(read, batches, lead=2, threads=2) for pair in pairs):
            topic = self.pipeline.ranking(search, id_)
            if topic.failures and not allow_failures:
                why = f"{some(topic.failures)} failed on topic {id_} ({next(iter(topic.failures.values()))})"
                raise SearchError(f"{why}: fix that, or pass `allow_failures`", search.all_errors(), 503)
            yield topic

    def engines(self, timeout: float = 2 * LONGEST_DISCOVERY) -> list[Engine]:
        """The engines that there are now. Until a first call succeeds, mistakes in naming them are errors."""
        resolved = self.pipeline.catalog.current(timeout)
        self._start(resolved)
        return resolved.engines

    def describe(self) -> list[Json]:
        """A row for each engine, with its problem if it has one."""
        return listing.describe(self.pipeline)

    def recorded_queries(self, prefix: str | None = None, most: int = 10**9) -> list[str]:
        """The queries that recorded engines hold: all, or those with the words of `prefix`."""
        self.engines()
        return listing.queries(self.pipeline, self.pipeline.operator, prefix, most)

    def close(self) -> None:
        for cluster in self.clusters.values():
            cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _search(self, request: SearchRequest, started: float, cancelled: Event | None = None) -> Results:
        if not self._has_started:
            resolved = self.pipeline.catalog.current(request.timeout or self.config.timeout)
            loading = monotonic()
            self._start(resolved)
            started += monotonic() - loading
        return self.pipeline.search(self.pipeline.begin(request, self.pipeline.operator, started, cancelled))

    def _start(self, resolved: Resolved) -> None:
        """Raises the first mistake, and loads the engines' models.

        An index that a wildcard happens to match may lack a field: that costs only its own engine.
        """
        if self._has_started:
            return
        weights = self.config.all_weights()
        is_any_usable = any(not engine.problem for engine in resolved.engines)
        if resolved.mistakes:
            raise resolved.mistakes[0]
        for engine in (engine for engine in resolved.engines if weights.get(engine.name, 1)):
            is_by_chance = not engine.is_named and not engine.has_own_settings
            is_tolerated = is_any_usable and is_by_chance and isinstance(engine.problem, MissingFieldError)
            if isinstance(engine.problem, InputError) and not is_tolerated:
                raise InputError(str(engine.problem))
        self.pipeline.embedders.load(vectors_of(resolved.engines))
        self._has_started = is_any_usable


def _request(query: Any, size: int, from_: int, options: Mapping[str, Any]) -> SearchRequest:
    if not options.keys() <= _OPTIONS:
        raise unknown("option of a search", min(options.keys() - _OPTIONS), sorted(_OPTIONS))
    if isinstance(query, dict) and "query" in query:
        raise InputError("the query is a whole search body: pass only its [query], and the other parts as arguments")
    return SearchRequest(query, size, from_, **options)


def _second_stage(settings: RerankConfig | None, given: str | ScoringFunction | None) -> SecondStage | None:
    if callable(given):
        return SecondStage(settings or RerankConfig(), given)
    if given:
        settings = msgspec.structs.replace(settings or RerankConfig(), model=str(given), url=None, api_key=None)
    return SecondStage(settings) if settings else None
