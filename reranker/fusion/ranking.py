"""The fused list, and the hits read from it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan
from typing import Any, overload

import numpy as np

from reranker.fusion.lists import Table
from reranker.fusion.methods import Method
from reranker.fusion.votes import Floats, Ints, Scores
from reranker.identity.urls import target
from reranker.specs import Spec

_NOTHING: tuple[Ints, Floats] = np.empty(0, np.int64), np.empty(0)


@dataclass(slots=True)
class Hit:
    """One result, as the engine that ranked it best has it."""

    url: str  # the key as that engine wrote it, or a redirect link's target. Empty if it has none.
    score: float  # NaN under a sort by field that computes no scores
    ranks: dict[str, int]
    shares: dict[str, float]  # what each engine adds to the score
    links: list[str]  # the other links that were merged into it
    engine: str
    position: int  # in that engine's list, from 0
    source: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)  # what the cluster adds: `_index`, `_id`, `highlight`
    scores: dict[str, float] = field(default_factory=dict)  # each engine's own
    passage: str | None = None  # what the reranking model read
    rerank_score: float | None = None  # and the score that it gave
    chunks: list["Hit"] = field(default_factory=list)  # the page's other matching chunks, if they were asked for


class Ranking(Sequence[Hit]):
    """A list of hits, each built when it is read: most callers read a page of a long list."""

    def __init__(self, table: Table, method: Method) -> None:
        self.table = table
        self._total, self._shares = method(table.votes)
        self._order, self._scores = _NOTHING

    def __len__(self) -> int:
        return self.table.votes.size

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | list[Hit]:
        if isinstance(index, slice):
            return self._hits(index)
        place = range(len(self))[index]
        return self._hits(slice(place, place + 1))[0]

    def __iter__(self) -> Iterator[Hit]:
        start = 0
        while start < len(self):
            yield from self._hits(slice(start, start := 2 * start + 10))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def scores(self, size: int | None = None) -> Floats:
        self._sort(size)
        return self._scores[:size]

    def rows(self, size: int | None = None) -> Ints:
        """The table's row of the copy that is shown, for the first `size` results."""
        self._sort(size)
        rows: Ints = self._shown[self._order[:size]]
        return rows

    def copies(self, places: Sequence[int]) -> list[list[tuple[str, int]]]:
        """For each of these results, the engine and position of every copy."""
        self._sort(max(places, default=0) + 1)
        votes, groups = self.table.votes, self._order[list(places)]
        spans = map(slice, *votes.all_groups.searchsorted(np.array((groups, groups + 1))).tolist())
        return [list(map(self.table.locate, votes.all_rows.data[span])) for span in spans]

    def rescored(self, scores: Sequence[float]) -> "Ranking":
        """With new scores for its first results."""
        self._sort(len(scores))
        total = self._total.copy()
        total[self._order[: len(scores)]] = scores
        return Ranking(self.table, Spec("rescored", lambda _: Scores(total, self._shares), {}))

    def doc_ids(self, size: int | None = None) -> Sequence[str]:
        """What a TREC run calls the first `size` results."""
        return self.table.doc_ids(self.rows(size))

    def _sort(self, size: int | None) -> None:
        """Sorts only as far as is read."""
        size = len(self) if size is None else min(size, len(self))
        if size > len(self._order):
            self._order, self._scores = self.table.votes.order(self._total, max(size, 2 * len(self._order), 10))

    def _hits(self, places: slice) -> list[Hit]:
        start, stop, step = places.indices(len(self))
        self._sort(stop if step > 0 else None)
        places = slice(start, stop, step) if step > 0 else places
        v, groups = self.table.votes, self._order[places]
        bounds = np.array((groups, groups + 1))
        votes = map(range, *v.group.searchsorted(bounds).tolist())
        copies = map(slice, *v.all_groups.searchsorted(bounds).tolist())
        return list(map(self._hit, self._scores[places].tolist(), self._shown[groups].tolist(), votes, copies))

    def _hit(self, score: float, shown: int, votes: range, copies: slice) -> Hit:
        table = self.table
        engine, rank, row, all_rows, share, own_score = self._columns
        ranks: dict[str, int] = {}
        shares: dict[str, float] = {}
        scores: dict[str, float] = {}
        for vote in votes:
            name = table.votes.engines[engine[vote]]
            if name in ranks:
                shares[name] += share[vote]
                continue
            ranks[name], shares[name] = rank[vote], share[vote]
            if own_score and not isnan(own_score[row[vote]]):
                scores[name] = own_score[row[vote]]
        url, links = shown_link(table.keys[shown], map(table.keys.__getitem__, all_rows[copies]))
        name, position = table.locate(shown)
        return Hit(url, score, ranks, shares, links, name, position, table.source_at(name, position), scores=scores)

    @cached_property
    def _columns(self) -> tuple[Any, ...]:
        """A memoryview gives Python numbers several times faster than an array does."""
        v = self.table.votes
        own_scores = None if v.row_score is None else v.row_score.data
        return v.engine.data, v.rank.data, v.row.data, v.all_rows.data, self._shares.data, own_scores

    @cached_property
    def _shown(self) -> Ints:
        """Each result's best row. Of an http and an https link at the same rank, that is the https one."""
        v, keys = self.table.votes, self.table.keys
        shown: Ints = v.best_row
        if not self.table.may_have_urls:
            return shown
        rivals = ((v.rank == v.best_rank[v.group]) & (v.row != v.best_row[v.group])).nonzero()[0]
        if not len(rivals):
            return shown
        shown = shown.copy()
        for group, row in zip(v.group[rivals].tolist(), v.row[rivals].tolist(), strict=True):
            if is_safer(keys[row], keys[int(shown[group])]):
                shown[group] = row
        return shown


def shown_link(key: str, copies: Iterable[str]) -> tuple[str, list[str]]:
    """A hit's link, and the other links that were merged into it."""
    url, keys = target(key), set(copies)
    return url, sorted(set(map(target, keys)) - {url}) if len(keys) > 1 else []


def is_safer(link: str, other: str) -> bool:
    return link[:6].lower() == "https:" and other[:5].lower() == "http:"
