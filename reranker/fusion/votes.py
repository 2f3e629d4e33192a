"""The table that every formula reads: the votes of one query or several, as flat columns."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from reranker.errors import InputError, some

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_LOW = (1 << 32) - 1
_SAME_SCORE = 1e-13  # relative. Equal sums differ by less than this when their terms are added in another order.


class Scores(NamedTuple):
    total: Floats  # per result
    shares: Floats  # per vote


class Scale(NamedTuple):
    """Scores can be compared where their scales have the same kind and name, once multiplied by their factors."""

    kind: Literal["words", "vectors", "other"]
    name: str = ""
    factor: float = 1.0  # how well the engine suits this query


class Votes:
    """A vote is one engine's rank for one result. Votes are sorted by result, then engine.

    The input has a row for each entry of each list, sorted by engine, then rank. Engines are numbered in the order
    of their names, so sums always run in one order. Results (`group`) are numbered from 0, and `keys` has the key
    of each, unless their numbers are already in the order of their keys.

    Args:
        engines: the engines' names, sorted.
        weights: each engine's weight.
        group: each row's result.
        engine: each row's engine.
        rank: each row's rank, from 1.
        score: each row's score, or NaN.
        repeats: whether every copy of a result in a list votes, or only the best.
        keys: each result's key, which breaks ties.
    """

    scales: Sequence["Scale | None"] = ()  # of each engine's scores, where live engines have said
    # Many queries can share one table, which spares a call for each. Each query's list from an engine then counts as
    # an engine, results are numbered query by query, and this has each result's query.
    query: Ints | None = None

    def __init__(
        self,
        engines: Sequence[str],
        weights: Floats,
        group: Ints,
        engine: Ints,
        rank: Ints,
        score: Floats | None = None,
        repeats: bool = False,
        keys: Sequence[str] = (),
    ) -> None:
        self.engines, self.weights, self.row_score, self.keys = engines, weights, score, keys
        self.all_groups, self.all_rows = _stably_sorted(group)
        group, row, engine = self.all_groups, self.all_rows, engine[self.all_rows]
        opens = _changes(group)
        first = opens | _changes(engine)  # an engine's best copy of a result
        if not repeats and not first.all():
            group, row, engine, opens = group[first], row[first], engine[first], opens[first]
        self.group, self.row, self.engine, self.rank = group, row, engine, rank[row]
        self.start = opens.nonzero()[0]  # each result's first vote
        self.size = len(self.start)
        best = np.full(self.size, (1 << 63) - 1)
        np.minimum.at(best, group, self.rank << 32 | row)
        self.best_rank, self.best_row = best >> 32, best & _LOW

    def reweighted(self, weights: Floats) -> Self:
        """The same votes under other positive weights."""
        other = copy(self)
        other.weights = weights
        return other

    @property
    def weight(self) -> Floats:
        weight: Floats = self.weights[self.engine]
        return weight

    @cached_property
    def count(self) -> Ints:
        """N: how many votes each result has."""
        return np.bincount(self.group, minlength=self.size)

    @cached_property
    def lengths(self) -> Ints:
        """How many votes each engine cast."""
        return np.bincount(self.engine, minlength=len(self.engines))

    @cached_property
    def score(self) -> Floats:
        """The score that the engine gave, for each vote. Higher is better.

        Scores that only rise down a list are distances, and are negated.
        """
        score = np.full(len(self.row), np.nan) if self.row_score is None else self.row_score[self.row]
        lacking = np.unique(self.engine[~np.isfinite(score)]).tolist()
        if lacking:
            names = sorted({self.engines[engine] for engine in lacking})
            raise InputError(
                f"this method needs scores, and there are no scores from {some(names)}: "
                "use a rank method such as rrf, or norm=rank"
            )
        return np.where(self._has_distances(score)[self.engine], -score, score)

    def _has_distances(self, score: Floats) -> NDArray[np.bool_]:
        in_list_order = _stably_sorted(self.row)[1]
        engine, score = self.engine[in_list_order], score[in_list_order]
        is_next = ~(_changes(engine)[1:]) & _changes(self.rank[in_list_order])[1:]
        rises = np.bincount(engine[1:], is_next & (score[1:] > score[:-1]), len(self.engines))
        falls = np.bincount(engine[1:], is_next & (score[1:] < score[:-1]), len(self.engines))
        only_rises: NDArray[np.bool_] = (rises > 0) & (falls == 0)
        return only_rises

    def per_engine(self, values: Floats, reduce: np.ufunc = np.add, initial: float = 0) -> Floats:
        """For each vote, `values` reduced over all the votes of its engine."""
        reduced = np.full(len(self.engines), float(initial))
        reduce.at(reduced, self.engine, values)
        by_vote: Floats = reduced[self.engine]
        return by_vote

    def sum(self, terms: Floats, times: Floats | Ints | None = None) -> Scores:
        """Each result's weighted sum of terms, times a factor of its own."""
        shares = terms * self.weight
        total = np.bincount(self.group, shares, self.size).astype(np.float64, copy=False)
        return Scores(total, shares) if times is None else Scores(total * times, shares * times[self.group])

    def order(self, total: Floats, first: int | None = None) -> tuple[Ints, Floats]:
        """The results by query, then score, then best rank, then key; and their scores in that order.

        With `first`, only that many.
        """
        if first and first < self.size and self.query is None:
            least = np.partition(total, -first).item(-first)
            results = (total >= least - 1e-9 * abs(least)).nonzero()[0]
            results = results[(-total[results]).argsort()]
        else:
            results = (-total).argsort()
        if self.query is not None:
            results = results[_stably_sorted(self.query[results])[1]]
        scores = total[results]
        drops = np.ones(len(scores), bool)
        drops[1:] = scores[:-1] - scores[1:] > _SAME_SCORE * np.abs(scores[1:])
        if self.query is not None:
            drops |= _changes(self.query)
        if drops.all():
            return results[:first], scores[:first]
        tier = drops.cumsum() - 1  # results of one tier have the same score
        is_tied = ~drops
        is_tied[:-1] |= ~drops[1:]
        results[is_tied] = self._break_ties(results[is_tied], tier[is_tied])
        return results[:first], scores[drops][tier[:first]]

    def key_order(self, results: Ints) -> Ints:
        """The order that sorts these results by key."""
        if not self.keys:
            return results.argsort()
        keys = list(map(self.keys.__getitem__, results.tolist()))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))

    def _break_ties(self, tied: Ints, tier: Ints) -> Ints:
        """Sorts by tier, then best rank, then key. Keys are slow to compare, so only those of tied results are."""
        order = self.key_order(tied)
        for column in (self.best_rank[tied], tier):
            order = order[_stably_sorted(column[order])[1]]
        in_order: Ints = tied[order]
        return in_order


def _stably_sorted(values: Ints) -> tuple[Ints, Ints]:
    """The values in order, and where each stood. Packed into one number, they sort faster than by `argsort`."""
    packed = values << 32 | np.arange(len(values))
    packed.sort()
    return packed >> 32, packed & _LOW


def _changes(column: Ints) -> NDArray[np.bool_]:
    changed = np.empty(len(column), bool)
    changed[:1] = True
    np.not_equal(column[1:], column[:-1], out=changed[1:])
    return changed
