"""The table that every formula reads: one query's votes, as flat columns."""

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
    """

    scales: Sequence["Scale | None"] = ()  # of each engine's scores, where live engines have said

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
        if not repeats and not (first := opens | _changes(engine)).all():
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
        """The score that the engine gave, for each vote."""
        score = np.full(len(self.row), np.nan) if self.row_score is None else self.row_score[self.row]
        if lacking := np.unique(self.engine[~np.isfinite(score)]).tolist():
            raise InputError(
                f"this method needs scores, and there are no scores from {some(self.engines[e] for e in lacking)}: "
                "use a rank method such as rrf, or norm=rank"
            )
        return score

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
        """The results by score, then best rank, then key; and their scores in that order.

        With `first`, only that many. Sorting every key would be the dearest step of a search.
        """
        if first and first < self.size:
            least = np.partition(total, -first).item(-first)
            results = (total >= least - 1e-9 * abs(least)).nonzero()[0]
        else:
            results = np.arange(self.size)
        if self.keys:
            results = np.array(sorted(results.tolist(), key=self.keys.__getitem__), np.int64)
        results = results[_stably_sorted(self.best_rank[results])[1]]
        total = total[results]
        by_score = (-total).argsort()
        scores = total[by_score]
        drops = np.empty(len(scores), bool)
        drops[:1], drops[1:] = True, scores[:-1] - scores[1:] > _SAME_SCORE * np.abs(scores[1:])
        tier = drops.cumsum() - 1
        return results[_stably_sorted(tier, by_score)[1][:first]], scores[drops][tier[:first]]


def _stably_sorted(values: Ints, places: Ints | None = None) -> tuple[Ints, Ints]:
    """The values in order, and where each stood. Packed into one number, they sort faster than by `argsort`."""
    packed = values << 32 | (np.arange(len(values)) if places is None else places)
    packed.sort()
    return packed >> 32, packed & _LOW


def _changes(column: Ints) -> NDArray[np.bool_]:
    changed = np.empty(len(column), bool)
    changed[:1] = True
    np.not_equal(column[1:], column[:-1], out=changed[1:])
    return changed
