"""Decides which results are the same, and fuses the engines' lists by the method.

The list up to the depth is fixed. Pages that it lacks follow in rounds, each read four times as deep as the one before.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reranker.engines.engine import EngineResult, Reading, Source
from reranker.errors import ClusterError
from reranker.fusion.lists import RankedList, Table, merge
from reranker.fusion.ranking import Ranking
from reranker.fusion.votes import Ints
from reranker.search.retrieve import check_answered, is_unrecorded, next_round
from reranker.search.state import Copy, Page, SearchState

_GROWTH = 4


class Voted(NamedTuple):
    table: Table
    results: dict[str, EngineResult]
    cut: list[str]  # the engines that have more than the depth
    rows: dict[str, list[int]]  # of each engine's list in its result, where several engines share that

    def copy(self, engine: str, position: int) -> Copy:
        return self.results[engine], self.rows[engine][position] if engine in self.rows else position


def reading_of(search: SearchState, source: Source, round_: int = 0) -> Reading:
    """One page more than the depth shows where the last page's copies end."""
    return Reading(
        search.depth_of(source.engines[0]) * _GROWTH**round_ + 1,
        search.identity,
        search.source,
        is_fused=True,
        with_copies=bool(search.request.chunks),
        by_text=search.by_text,
        index_boosts=search.index_boosts,
    )


def tabulate(search: SearchState, round_: int = 0) -> Voted:
    """The votes of one round."""
    results: dict[str, EngineResult] = {}
    lists: dict[str, RankedList] = {}
    rows: dict[str, list[int]] = {}
    cut = []
    for result in search.rounds[round_].values():
        for engine in result.engines[: 1 if search.is_baseline else None]:  # a baseline is one list
            name, ends_at_depth = engine.name, bool(engine.settings.vector)
            depth = search.depth_of(engine) * (1 if ends_at_depth else _GROWTH**round_)
            if result.owners and not search.is_baseline:
                rows[name] = [row for row, owner in enumerate(result.owners) if owner is engine]
                whole = result.ranked.at(rows[name])
                lists[name] = whole.head(depth)
            else:
                whole, lists[name] = result.ranked, result.top(depth, search.identity)
            results[name] = result
            if not ends_at_depth and (result.has_more or len(lists[name].keys) < len(whole.keys)):
                cut.append(name)
    table = merge(lists, search.identity, search.weights, search.config.repeats)
    if search.engine_set.live:
        scales = ((search.engine_set.scales[name], search.factors.get(name, 1)) for name in table.votes.engines)
        table.votes.scales = [scale and scale._replace(factor=factor) for scale, factor in scales]
    return Voted(table, results, sorted(cut), rows)


def pages_of(ranking: Ranking, places: Sequence[int], voted: Voted) -> list[Page]:
    hits = ranking[places.start : places.stop] if isinstance(places, range) else [ranking[place] for place in places]
    pages = []
    for hit, copies in zip(hits, ranking.copies(places), strict=True):
        copies.remove((hit.engine, hit.position))
        pages.append(Page(hit, [voted.copy(*own) for own in [(hit.engine, hit.position), *copies]]))
    return pages


class _Round(NamedTuple):
    voted: Voted
    ranking: Ranking
    places: Sequence[int]  # in the ranking, of the pages that are new in this round
    ceiling: float  # the last score of the round before, so that scores never rise


class FusedList:
    def __init__(self, search: SearchState, stop: int) -> None:
        self._search, self._stop = search, stop
        self._rounds: list[_Round] = []
        self._is_below_min_score = False

    def __len__(self) -> int:
        return sum(len(own.places) for own in self._rounds)

    def read(self) -> None:
        search = self._search
        if not search.rounds:
            next_round(search, self.sources(), self._reading)
            if is_unrecorded(search):
                search.by_text = True
                search.rounds.clear()
                next_round(search, self.sources(), self._reading)
        self._rounds = []
        while True:
            check_answered(search)
            self._add_round(tabulate(search, len(self._rounds)))
            if len(self) >= self._stop or self.is_complete or not self._can_go_on():
                return
            if len(search.rounds) == len(self._rounds):
                self._read_deeper()

    def sources(self) -> Sequence[Source]:
        return self._search.engine_set.each_alone(self._search.answering())

    def pages(self, start: int, stop: int) -> list[Page]:
        pages: list[Page] = []
        for own in self._rounds:
            for page in pages_of(own.ranking, own.places[max(start, 0) : max(stop, 0)], own.voted):
                page.hit.score = min(page.hit.score, own.ceiling)
                pages.append(page)
            start, stop = start - len(own.places), stop - len(own.places)
        return pages

    @property
    def max_score(self) -> float | None:
        return float(self._rounds[0].ranking.scores(1)[0]) if self._rounds[0].places else None

    @property
    def cut(self) -> list[str]:
        return self._rounds[0].voted.cut

    @property
    def is_complete(self) -> bool:
        return not self._rounds[-1].voted.cut or self._is_below_min_score

    def _read_deeper(self) -> None:
        """An engine that fails now keeps the rows that it gave, or their pages would come again through others."""
        search, before = self._search, self._search.rounds[-1]
        next_round(search, (), self._reading)
        for source in before.keys() - search.rounds[-1].keys():
            before[source].problem = ClusterError("its list could not be read further")
            search.rounds[-1][source] = before[source]

    def _can_go_on(self) -> bool:
        voted = self._rounds[-1].voted
        lengths = dict(zip(voted.table.votes.engines, (len(own.keys) for own in voted.table.lists), strict=True))
        results = [(voted.results[name], lengths[name]) for name in voted.cut]
        return any(result.can_go_on or length < len(result.ranked.keys) for result, length in results)

    def _reading(self, source: Source) -> Reading:
        return reading_of(self._search, source, len(self._search.rounds) - 1)

    def _add_round(self, voted: Voted) -> None:
        ranking, least = Ranking(voted.table, self._search.method), self._search.request.min_score
        places: Sequence[int] = range(len(ranking))
        ceiling = np.inf
        if self._rounds:
            before = self._rounds[-1]
            ceiling = min([before.ceiling, *before.ranking.scores()[before.places[-1:]]])
            places = _unseen(ranking, before.voted.table).tolist()
        if least is not None:
            kept = int((np.minimum(ranking.scores()[places], ceiling) >= least).sum())
            self._is_below_min_score = kept < len(places)
            places = places[:kept]
        self._rounds.append(_Round(voted, ranking, places, float(ceiling)))


def _unseen(ranking: Ranking, before: Table) -> Ints:
    """The places of the results that have no copy in the shallower lists of `before`."""
    table, votes = ranking.table, ranking.table.votes
    seen = dict(zip(before.votes.engines, (len(own.keys) for own in before.lists), strict=True))
    parts = [np.arange(len(own.keys)) < seen.get(name, 0) for name, own in zip(votes.engines, table.lists, strict=True)]
    is_old_row = np.concatenate([np.zeros(0, bool), *parts])
    group_of_row = np.empty(len(is_old_row), np.int64)
    group_of_row[votes.all_rows] = votes.all_groups
    is_old = np.bincount(group_of_row, is_old_row, votes.size) > 0
    unseen: Ints = (~is_old[group_of_row[ranking.rows()]]).nonzero()[0]
    return unseen
