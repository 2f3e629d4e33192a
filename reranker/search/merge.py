"""Orders engines that need no fusion: those on one scale by score, or any by the fields of a `sort`."""

from collections.abc import Mapping, Sequence
from math import nan

from reranker.dsl.sorting import BY_SCORE, sort_key
from reranker.engines.engine import EngineResult, Reading, Source
from reranker.engines.live import LiveEngine
from reranker.engines.sources import unions
from reranker.fusion.lists import identify
from reranker.fusion.ranking import Hit, is_safer, shown_link
from reranker.search.retrieve import check_answered, next_round
from reranker.search.state import Copy, Page, SearchState

_GROWTH = 4
_SPARE_DOCUMENTS = 40  # that are cheaper to read and drop than a second request is


def can_merge(search: SearchState) -> bool:
    if search.request.is_sorted_by_field or search.is_baseline:
        return True
    engine_set = search.engine_set
    scales = {engine_set.scales[engine.name] for engine in search.engines}
    # The neighbours that a vector search finds depend on how many it is asked for, so it always reads to the depth.
    return search.method.name == "auto" and len(scales) == 1 and all(own and own.kind != "vectors" for own in scales)


def merged_sources(search: SearchState) -> Sequence[Source]:
    """As few requests as can be, but for engines that were late just now."""
    engines = [engine for engine in search.answering() if isinstance(engine, LiveEngine)]
    together = [engine for engine in engines if engine.name not in search.alone]
    apart = search.engine_set.each_alone([engine for engine in engines if engine.name in search.alone])
    if search.is_baseline:
        return [*unions(together, search.request, search.request.options), *apart]
    return [*search.engine_set.combined(together, search.request), *apart]


class MergedList:
    """Reads no further than the page needs. With one request, the order is exactly the cluster's."""

    def __init__(self, search: SearchState, start: int, stop: int) -> None:
        self._search, self._start, self._stop = search, start, stop
        self._boosts = boosts(search)
        self._pages: list[list[Copy]] = []

    def __len__(self) -> int:
        return len(self._pages)

    def read(self) -> None:
        search = self._search
        if not search.rounds:
            next_round(search, merged_sources(search), self._reading)
        while True:
            check_answered(search)
            results = sorted(search.rounds[-1].values(), key=lambda result: result.engines[0].name)
            ordered = self._ordered(results)
            self._pages = group_copies(search, results, ordered)
            if self._is_certain(ordered, [result for result in results if result.can_go_on]):
                return
            next_round(search, (), self._reading)

    def pages(self, start: int, stop: int) -> list[Page]:
        identity = self._search.identity
        ranks = {result: result.ranks(identity) for result in self._search.rounds[-1].values()}
        return [_page(copies, ranks) for copies in self._pages[start:stop]]

    @property
    def max_score(self) -> float | None:
        results = self._search.rounds[-1].values()
        if "sort" in self._search.request.options or not self._pages:
            return max((result.max_score for result in results if result.max_score is not None), default=None)
        result, row = self._pages[0][0]
        return result.boosted[row]

    @property
    def cut(self) -> list[str]:
        results = self._search.rounds[-1].values()
        return sorted(engine.name for result in results if result.is_at_limit for engine in result.engines)

    @property
    def is_complete(self) -> bool:
        return not any(result.has_more for result in self._search.rounds[-1].values())

    def _is_certain(self, ordered: list[Copy], unfinished: list[EngineResult]) -> bool:
        """Whether the rows that are not read yet all come after the last page that is needed."""
        if not unfinished or not self._stop:
            return True
        if len(self._pages) < self._stop:
            return False
        tail = ordered[ordered.index(self._pages[self._stop - 1][0]) :]
        return {result for result, _ in tail}.issuperset(unfinished)

    def _reading(self, source: Source) -> Reading:
        search, first = self._search, source.engines[0]
        pages = self._stop * _GROWTH ** (len(search.rounds) - 1)
        if isinstance(first, LiveEngine) and first.finds_neighbours:
            pages = search.depth_of(first)
        is_only_source = len(source.engines) == len(search.engines)
        spare = pages * (1 if is_only_source else len(search.engines)) - (self._stop - self._start)
        return Reading(
            pages,
            search.identity,
            search.source,
            with_documents=spare <= _SPARE_DOCUMENTS,
            with_facets=is_only_source and len(search.rounds) == 1 and _can_carry_facets(search),
            boosts=self._boosts,
            index_boosts=search.index_boosts,
            search_type=search.search_type,
        )

    def _ordered(self, results: Sequence[EngineResult]) -> list[Copy]:
        """Equal rows keep the order of the engines, and then each list's own."""
        copies = [(result, row) for result in results for row in range(len(result.ranked.keys))]
        fields = self._search.request.sort_fields
        if len(results) > 1 and fields and fields != [BY_SCORE]:
            key = sort_key(fields)
            copies.sort(key=lambda copy: key(copy[0].sort_values[copy[1]] or ()))
        elif len(results) > 1:
            copies.sort(key=lambda copy: -(copy[0].boosted[copy[1]] or 0))
        return copies


def _page(copies: list[Copy], ranks: Mapping[EngineResult, list[int]]) -> Page:
    if len(copies) > 1:
        copies = _https_first(copies)
    result, row = copies[0]
    score, engine = result.boosted[row], result.owner(row).name
    url, links = shown_link(result.ranked.keys[row], [own.ranked.keys[at] for own, at in copies])
    hit = Hit(url, nan if score is None else score, {}, {}, links, engine, ranks[result][row] - 1)
    for own, at in copies:
        note_copy(hit, own, at, ranks[own][at])
    hit.shares[engine] = hit.score
    return Page(hit, copies)


def _can_carry_facets(search: SearchState) -> bool:
    """If that makes the request late or fail, it is split, and the facets get a request of their own."""
    request = search.request
    return bool(request.aggs) and request.is_repeatable and not search.engines[0].settings.rename


def _https_first(copies: list[Copy]) -> list[Copy]:
    """Of the copies that tie for the best, an https link is shown before an http one."""
    best, best_row = copies[0]
    for place, (result, row) in enumerate(copies):
        is_tied = (result.boosted[row], result.sort_values[row]) == (best.boosted[best_row], best.sort_values[best_row])
        if is_tied and is_safer(result.ranked.keys[row], best.ranked.keys[best_row]):
            return [copies[place], *copies[:place], *copies[place + 1 :]]
    return copies


def boosts(search: SearchState) -> dict[str, float]:
    """What multiplies each engine's scores, where that is not 1."""
    if search.is_baseline:
        return {}
    products = ((name, weight * search.factors.get(name, 1)) for name, weight in search.weights.items())
    return {name: product for name, product in products if product != 1}


def note_copy(hit: Hit, result: EngineResult, row: int, rank: int) -> None:
    """Adds an engine's rank and own score, unless the hit has a better copy from it."""
    name = result.owner(row).name
    if name not in hit.ranks:
        hit.ranks[name], hit.shares[name] = rank, 0.0
        score = result.ranked.scores[row] if result.ranked.scores else None
        if score is not None:
            hit.scores[name] = score


def group_copies(search: SearchState, results: Sequence[EngineResult], ordered: Sequence[Copy]) -> list[list[Copy]]:
    """Decides which rows are the same page. Each page stands where its first copy does."""
    starts, keys = {}, list[str]()
    for result in results:
        starts[result] = len(keys)
        keys += result.ranked.keys
    labels = identify([result.ranked for result in results], keys, search.identity)
    pages: dict[object, list[Copy]] = {}
    for copy in ordered:
        pages.setdefault(labels[starts[copy[0]] + copy[1]] or copy, []).append(copy)
    return list(pages.values())
