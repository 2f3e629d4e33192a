"""The one pipeline: prepare → embed → weigh → retrieve → merge or fuse → fetch → rerank → paginate → summarize."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from threading import Event
from time import monotonic

import numpy as np

from reranker.cluster.connection import Cluster
from reranker.cluster.executor import MultiSearchExecutor
from reranker.cluster.messages import Search, encode, just
from reranker.cluster.threads import Workers
from reranker.config import Config
from reranker.dsl.grammar import without
from reranker.dsl.sorting import BY_SCORE
from reranker.dsl.source import SourceFilter
from reranker.engines import templates
from reranker.engines.catalog import Catalog
from reranker.engines.engine import Engine
from reranker.engines.request import SearchRequest
from reranker.errors import DeadlineExceeded, InputError, ResultWindowError
from reranker.fusion.methods import BASELINES, own_scores, parse_method
from reranker.fusion.ranking import Ranking
from reranker.identity.rules import Identity
from reranker.search import rerank, summarize
from reranker.search.breaker import CircuitBreaker
from reranker.search.embed import Embedders, embed
from reranker.search.fetch import fetch, find_all_copies, list_chunks
from reranker.search.fuse import FusedList, reading_of, tabulate
from reranker.search.merge import MergedList, boosts, can_merge, merged_sources
from reranker.search.prepare import EngineChooser, prepare, weights_of
from reranker.search.rerank import SecondStage
from reranker.search.results import Results, TopicResults
from reranker.search.retrieve import Ask, check_answered, is_unrecorded, retrieve
from reranker.search.state import Caller, Page, SearchState
from reranker.search.weigh import Weigher
from reranker.specs import Spec

SEARCH_DEPTH, RUN_DEPTH = 100, 1000
_MOST_RUN_DEPTHS = 4  # that one request of a run reads for several engines
_PROBE_SHARE = 0.5  # of the config's timeout


class Pipeline:
    def __init__(
        self,
        config: Config,
        clusters: Mapping[str, Cluster],
        catalog: Catalog,
        workers: Workers,
        identity: Identity,
        second_stage: SecondStage | None,
    ) -> None:
        self.config, self.catalog, self.workers, self.second_stage = config, catalog, workers, second_stage
        self.operator = Caller(clusters)  # who has the config's own credentials
        self.chooser = EngineChooser(config, catalog)
        self.embedders = Embedders(workers)
        self._identity = identity
        self._weigher = Weigher()
        self._breaker = CircuitBreaker(workers, self._probe, _PROBE_SHARE * config.timeout)
        own_templates = (engine.template for engine in config.engines.values() if engine.template)
        self._params = {"relevant"}.union(*map(templates.placeholders, own_templates)) - {"query", "filter"}

    def begin(
        self, request: SearchRequest, caller: Caller, started: float, cancelled: Event | None = None
    ) -> SearchState:
        """The stages before any engine is searched. The timeout counts from `started`."""
        timeout = request.timeout or self.config.timeout
        method = parse_method(self.config.method if request.method is None else str(request.method))
        engine_set = self.chooser.choose(request, caller, timeout)
        if method.name in BASELINES:
            engine_set = engine_set.baseline
        search = SearchState(
            request=request,
            caller=caller,
            config=self.config,
            identity=self._identity,
            workers=self.workers,
            method=method,
            engine_set=engine_set,
            weights=weights_of(engine_set, request.weights),
            default_depth=SEARCH_DEPTH,
            started=started,
            timeout=timeout,
            cancelled=cancelled,
            search_type=BASELINES.get(method.name),
        )
        prepare(search, self._params)
        embed(search, self.embedders)
        return search

    def search(self, search: SearchState) -> Results:
        request, stage = search.request, self.second_stage
        if request.rerank and not stage:
            raise InputError("there is no second stage: set [rerank] in the config, or pass `rerank`")
        reranks = stage is not None and stage.applies(search)
        is_merged = can_merge(search)
        if request.search_after and not request.sort and not is_merged:  # otherwise the cluster says so
            raise InputError("`search_after` needs a `sort`")
        has_cursor = request.sort_fields[:1] == [BY_SCORE] and (reranks or not is_merged)
        first = _leave_cursor(search) if has_cursor else request.from_
        start, stop = first, first + request.size
        if stage and reranks and start < stage.top and request.size:
            start, stop = 0, max(stop, stage.top)
            search.source = search.source.widened(stage.fields(search.engines))
            search.list_share = 1 - rerank.SHARE
        else:
            stage = None

        ordering, pages = self._first_stage(search, is_merged, start, stop)
        if has_cursor and len(ordering) < stop and any(own.is_at_limit for own in search.rounds[-1].values()):
            raise ResultWindowError(
                "a fused order ends at the result window: sort by a field, or scroll, to read further"
            )
        max_score = ordering.max_score
        if stage:
            pages = stage.rerank(search, pages)
            max_score = pages[0].hit.score if pages else max_score
        pages = pages[first - start :][: request.size]
        self._finish_hits(search, pages, is_merged)
        for place, page in enumerate(pages if has_cursor else (), first):
            page.hit.meta["sort"] = [page.hit.score, place]
        return _results(search, ordering, pages, max_score)

    def run(self, searches: Sequence[SearchState]) -> None:
        """Reads each engine's list to the depth, for several searches at once. `ranking` then gives each one's list."""
        asks = []
        for search in searches:
            search.default_depth, search.skips_unavailable = RUN_DEPTH, False
            search.errors |= {own.name: own.problem for own in search.engine_set.broken if own.problem}
            search.rounds.append({})
            if self.second_stage:
                search.source = SourceFilter(tuple(self.second_stage.fields(search.engines)))
            self._weigh(search)
            asks += _asks_of_run(search)
        retrieve(asks, searches[-1].deadline)

    def ranking(self, search: SearchState, id_: str) -> TopicResults:
        """One engine's run keeps that engine's scores, so that it can be fused again later."""
        check_answered(search)
        voted = tabulate(search)
        table = voted.table
        method, scores = search.method, table.votes.row_score
        if len(search.engine_set.engines) == 1 and scores is not None and (np.diff(scores, append=-np.inf) <= 0).all():
            method = Spec(method.name, own_scores, {})
        ranking = Ranking(table, method)
        stage = self.second_stage
        if stage and stage.applies(search):
            ranking = stage.reranked(search, ranking, voted)
        failures = {name: str(error) for name, error in search.all_errors().items()}
        is_unknown = not search.errors and is_unrecorded(search)
        return TopicResults(id_, str(search.request.query), ranking, failures, voted.cut, is_unknown, bool(voted.rows))

    def _first_stage(
        self, search: SearchState, is_merged: bool, start: int, stop: int
    ) -> tuple[MergedList | FusedList, list[Page]]:
        self._admit(search)
        self._weigh(search)
        ordering = MergedList(search, start, stop) if is_merged else FusedList(search, stop)
        try:
            while True:  # an engine that fails in the fetch loses its votes, which changes the page
                ordering.read()
                pages = ordering.pages(start, stop)
                if fetch(search, pages):
                    return ordering, pages
        finally:
            self._record(search)

    def _weigh(self, search: SearchState) -> None:
        """Counts change while a point in time does not, so its scores are left as they are."""
        request = search.request
        shows_scores = BY_SCORE in (request.sort_fields or [BY_SCORE]) or request.body.get("track_scores")
        needs_scores = (shows_scores and request.size) or request.min_score is not None
        if search.method.name == "auto" and needs_scores and not request.pits:
            self._weigher.weigh(search)

    def _finish_hits(self, search: SearchState, pages: Sequence[Page], is_merged: bool) -> None:
        request = search.request
        if pages and is_merged and (request.chunks or (request.explain and len(search.engines) > 1)):
            find_all_copies(search, pages)
        if request.chunks:
            list_chunks(search, pages)
        if search.source != request.source_filter:
            for hit in (own for page in pages for own in (page.hit, *page.hit.chunks)):
                hit.source = request.source_filter.apply(hit.source)

    def _admit(self, search: SearchState) -> None:
        if self._breaker.is_idle:
            return
        resting, search.alone = self._breaker.admit(_fingerprint(search), search.timeout)
        search.resting = {engine.name for engine in search.engines if engine.name in resting}
        for name in search.resting:
            search.errors[name] = DeadlineExceeded("timed out just now, and is left out for a few seconds")

    def _record(self, search: SearchState) -> None:
        if search.skipped.difference(own.name for own in (*search.engine_set.broken, *search.engine_set.vectors)):
            self.catalog.mark_stale()
        errors = search.all_errors()
        if errors or not self._breaker.is_idle:
            asked = [engine for engine in search.engines if engine.name not in search.resting]
            late = [engine for engine in asked if isinstance(errors.get(engine.name), DeadlineExceeded)]
            self._breaker.record(_fingerprint(search), [own.name for own in asked if own.name not in errors], late)

    def _probe(self, engines: Sequence[Engine]) -> list[str]:
        """The engines that are late even for a search that costs next to nothing."""
        tasks = {}
        for engine in engines:
            body = {"size": 0, "query": {"bool": {"filter": engine.filters}}, "terminate_after": 100}
            search = Search(engine.target, body, {"request_cache": "false"})
            tasks[engine.name] = self.operator.clusters[engine.cluster], just(search)
        # Many that are late at once share one cause, and one request.
        executor = MultiSearchExecutor[str, object](self.workers, tasks, alone=tasks if len(tasks) <= 8 else ())
        outcomes = executor.run(monotonic() + _PROBE_SHARE * self.config.timeout)
        return [name for name, outcome in outcomes.items() if isinstance(outcome, DeadlineExceeded)]


def _asks_of_run(search: SearchState) -> list[Ask]:
    """Each engine alone, unless a search would have the cluster score them together."""
    if not (search.search_type and can_merge(search)):
        return [Ask(search, own, reading_of(search, own)) for own in search.engine_set.each_alone(search.answering())]
    asks = []
    for source in merged_sources(search):
        reading = replace(reading_of(search, source), boosts=boosts(search), search_type=search.search_type)
        lists = 1 if search.is_baseline else min(len(source.engines), _MOST_RUN_DEPTHS)
        asks.append(Ask(search, source, replace(reading, pages=reading.pages * lists)))
    return asks


def _leave_cursor(search: SearchState) -> int:
    """A fused score is not the cluster's to sort by. So a hit's sort values are its score and its place in the list.

    Takes the sort out of the request, and returns the place at which the page starts.
    """
    request, after = search.request, search.request.search_after
    if after and not (len(after) == 2 and isinstance(after[1], int) and after[1] >= 0):
        raise InputError("[search_after] must be the [sort] values of the last hit")
    request.sort, request.search_after, request.sort_fields = None, None, []
    request.options = without(request.options, ("sort", "search_after"))
    return after[1] + 1 if after else request.from_


def _fingerprint(search: SearchState) -> bytes:
    request = search.request
    parts = request.query, request.query_string, request.filters, request.options, request.params, search.timeout
    return sha256(search.caller.id + encode(parts)).digest()


def _results(
    search: SearchState, ordering: MergedList | FusedList, pages: Sequence[Page], top: float | None
) -> Results:
    total = summarize.count(search, ordering)
    absent = search.skipped.difference(*(page.hit.ranks for page in pages)) if search.skipped else ()
    aggregations = summarize.aggregate(search, isinstance(ordering, MergedList))
    suggestions = summarize.suggest(search)
    return Results(
        hits=[page.hit for page in pages],
        total=total.value,
        errors=search.all_errors(),
        method=str(search.method),
        weights=without(search.weights, absent),
        cut=ordering.cut,
        is_total_exact=total.is_exact,
        max_score=top,
        by_text=search.by_text,
        aggregations=aggregations,
        suggest=suggestions,
        selection=search.selection,
        extras={name: own for result in search.rounds[-1].values() for name, own in result.extras.items()},
        seconds=search.seconds,
    )
