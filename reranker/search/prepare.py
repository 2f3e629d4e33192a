"""The first stage: choose the engines, and refuse what they cannot honour."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from reranker.config import Config
from reranker.dsl.grammar import as_list, only, without
from reranker.dsl.lookups import check_lookups
from reranker.dsl.safety import check_filtered
from reranker.engines import templates
from reranker.engines.catalog import Catalog
from reranker.engines.engine import Engine
from reranker.engines.live import ModelEngine
from reranker.engines.request import WINDOW, SearchRequest
from reranker.engines.resolution import Resolved
from reranker.engines.selection import once_each, select
from reranker.errors import ClusterError, DeadlineExceeded, InputError, ResultWindowError, UnknownIndexError
from reranker.fusion.lists import HEAVIEST, check_weights
from reranker.patterns import matches
from reranker.search.engine_set import EngineSet
from reranker.search.state import Caller, SearchState

_MOST_SETS = 128


class EngineChooser:
    """Finds the engines that a request names and its caller may read."""

    def __init__(self, config: Config, catalog: Catalog) -> None:
        self._catalog = catalog
        self._weights = config.all_weights()
        # The engines that there are, and their sets by what chooses them.
        self._known: tuple[Resolved, Callable[..., EngineSet]] | None = None

    def visible(self, caller: Caller, timeout: float) -> list[Engine]:
        return _readable(self._catalog.current(timeout).engines, caller.readable)

    def named(self, caller: Caller, expression: str, timeout: float, ignore_unavailable: bool = False) -> list[Engine]:
        self._notice(expression, timeout)
        return select(self.visible(caller, timeout), expression, ignore_unavailable)

    def choose(self, request: SearchRequest, caller: Caller, timeout: float) -> EngineSet:
        if request.weights:
            check_weights(request.weights, (engine.name for engine in self.visible(caller, timeout)))
        weights = self._weights | dict(request.weights or {})
        silent = frozenset(name for name, weight in weights.items() if not weight)
        arguments = request.indices, request.ignore_unavailable, caller.readable, silent
        try:
            chosen: EngineSet | None = self._sets(timeout)(*arguments)
        except UnknownIndexError:
            chosen = None
        if chosen is None or not chosen.engines:
            self._notice(request.indices or "", timeout)
            chosen = self._sets(timeout)(*arguments)
        return chosen

    def _sets(self, timeout: float) -> Callable[..., EngineSet]:
        resolved = self._catalog.current(timeout)
        known = self._known
        if known is None or known[0] is not resolved:
            known = self._known = resolved, lru_cache(_MOST_SETS)(partial(self._engine_set, resolved))
        return known[1]

    def _engine_set(
        self, resolved: Resolved, indices: str | None, lenient: bool, readable: Any, silent: frozenset[str]
    ) -> EngineSet:
        engines = _readable(resolved.engines, readable)
        if indices or lenient:
            engines = select(engines, indices or "*", lenient)
        voting = once_each(engine for engine in engines if engine.name not in silent)
        if engines and not voting:
            raise InputError("there is no engine with a weight above 0: check the indices and weights")
        return EngineSet(voting, self._weights)

    def _notice(self, expression: str, timeout: float) -> None:
        """An index that was made a moment ago can be searched by name at once."""
        try:
            is_known = bool(select(self._catalog.current(timeout).engines, expression))
        except UnknownIndexError:
            is_known = False
        if not is_known and self._catalog.may_serve(expression):
            self._catalog.refreshed(timeout / 3)


def prepare(search: SearchState, template_params: set[str]) -> None:
    request, engine_set = search.request, search.engine_set
    _check_window(request, engine_set.window)
    _check_params(request, template_params, engine_set.engines)
    for engine in engine_set.checkers:
        engine.check(request)
    if engine_set.filtered or request.filters:
        _check_filters_hold(request, engine_set)
    else:
        _check_roles_hold(search)
        if request.explain:  # not under a filter: the cluster's own explanation has counts of all documents
            request.options["explain"] = True
    if search.caller.is_unsure:
        search.notes["rights"] = DeadlineExceeded(
            "timed out: an engine is left out, as its cluster could not check you"
        )
    for engine in engine_set.broken:
        assert engine.problem
        search.fail([engine], engine.problem)
    search.engines = engine_set.usable
    if search.errors or search.skipped:
        search.engines = search.answering()
    search.source = request.source_filter
    if request.body.get("indices_boost"):
        _apply_indices_boost(search, request.body["indices_boost"])


def weights_of(engine_set: EngineSet, given: Mapping[str, float] | None) -> dict[str, float]:
    if not given:
        return engine_set.weights
    return {name: float(given.get(name, weight)) for name, weight in engine_set.weights.items()}


def _readable(engines: list[Engine], readable: frozenset[str] | None) -> list[Engine]:
    return engines if readable is None else [engine for engine in engines if engine.name in readable]


def _check_filters_hold(request: SearchRequest, engine_set: EngineSet) -> None:
    """A request's own filter may be an application's, around its user's query. So it holds as an engine's does."""
    filtered = [engine for engine in engine_set.engines if engine.is_filtered or request.filters]
    if not filtered:
        return
    body = request.whole_body() if engine_set.filtered else request.whole_body() | {"query": request.dsl}
    pipeline = only(request.url_params, {"search_pipeline"})
    check_filtered(body | pipeline, (engine_set.filtered or filtered[0]).name)
    partly_hidden = {name for engine in filtered for name in (engine.target, *engine.indices)}
    check_lookups(body, lambda index: index not in partly_hidden)


def _check_roles_hold(search: SearchState) -> None:
    """OpenSearch lets suggesters and `global` read past document-level security. So that counts as a filter too.

    The cluster is asked about the role only for a request that a filter would refuse.
    """
    limited = [engine for engine in search.engine_set.live if engine.may_be_limited]
    if not limited:
        return
    body = without(search.request.whole_body(), {"search_pipeline"})
    try:
        check_filtered(body, limited[0].name)
    except InputError:
        tasks = {engine.name: (engine.cluster, engine.role_hides_documents()) for engine in limited}
        for name, outcome in search.executor(tasks).run(search.after(0.5)).items():
            if outcome is True:
                check_filtered(body, name)
            elif isinstance(outcome, ClusterError):  # its role is not known, so it must not be asked
                search.fail([engine for engine in limited if engine.name == name], outcome)


def _check_window(request: SearchRequest, window: int | None) -> None:
    """Recorded engines have no window, as each one's whole list is a single document."""
    reach = request.size if window is None else request.from_ + request.size
    if reach > (window or WINDOW):
        raise ResultWindowError(
            f"Result window is too large: from + size must be at most {window or WINDOW:,}. "
            "To read further, use search_after or scroll"
        )


def _check_params(request: SearchRequest, known: set[str], engines: Sequence[Engine]) -> None:
    for name, value in (request.params or {}).items():
        if name not in known:
            raise InputError(f"no engine's template takes the param {name!r}: remove it, or check its name")
        if not templates.is_value(value):
            raise InputError(f"the param {name!r} holds an object: send text, numbers, or lists of them")
        if name == "relevant" and not any(map(_learns, engines)):
            raise InputError("no engine here learns from relevant documents: use one loaded with the model feedback")


def _learns(engine: Engine) -> bool:
    has_feedback = isinstance(engine, ModelEngine) and bool(engine.retrieval_model.expansion)
    return has_feedback or bool(engine.settings.template)


def _apply_indices_boost(search: SearchState, given: Any) -> None:
    """A boost of a whole engine multiplies its weight. As on the cluster, the first pattern that matches counts."""
    entries = [pair for entry in as_list(given) if isinstance(entry, dict) for pair in entry.items()]
    if not entries or not all(isinstance(boost, int | float) and 0 <= boost <= HEAVIEST for _, boost in entries):
        raise InputError('[indices_boost] takes a list such as [{"docs": 2}]')
    search.weights = dict(search.weights)
    for engine in search.engines:
        boosts = {}
        for index in engine.indices:
            names = engine.name, engine.target, index
            matching = (boost for pattern, boost in entries if any(matches(pattern, name) for name in names))
            boosts[index] = max(next(matching, 1), 1e-30)  # a weight of 0 would remove the engine
        if len(set(boosts.values())) == 1:
            search.weights[engine.name] *= boosts.popitem()[1]
        else:
            search.index_boosts |= boosts
