"""Two ways to learn engine weights from judgments: a regression for weighted sums, and a search for any method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reranker.errors import needs_extra
from reranker.evaluation.cases import Case
from reranker.evaluation.significance import is_clear_gain
from reranker.fusion.methods import Method
from reranker.fusion.votes import Floats

with needs_extra("eval"):
    from scipy import optimize, sparse

_DEEPEST = 100  # results that no engine ranks this high teach nothing about the top
_LIGHTEST = 0.01  # of the mean weight. Weight 0 would drop an engine's results, which a regression cannot judge.
_DIRECTIONS = ((0.8, 0.5, 0.25), (1.25, 2.0, 4.0))  # what a weight is multiplied by
_ROUNDS = 3


def terms_of(case: Case, method: Method, engines: int) -> Any:
    """A sparse matrix of what each engine (column) adds to each result (row), where the method is a weighted sum."""
    votes = case.votes
    if not votes.size:
        return sparse.csr_array((0, engines))
    return sparse.csr_array((method(votes).shares, (votes.group, case.engines[votes.engine])), (votes.size, engines))


@dataclass(frozen=True)
class Examples:
    """One query's results near the top."""

    terms: Any  # a sparse matrix: what each engine (column) adds to the score of each result (row)
    gains: Floats  # each result's grade, or 0 for a negative one

    @classmethod
    def of(cls, case: Case, terms: Any) -> "Examples":
        """`terms` is from `terms_of`."""
        votes = case.votes
        near_top = np.flatnonzero(votes.best_rank <= _DEEPEST)
        return cls(terms[near_top], np.maximum(case.grades[votes.best_row[near_top]], 0))


class Regression:
    """Softmax regression within each query (ListNet: Cao and others, ICML 2007), with no negative coefficient.

    A method that is a weighted sum is a linear model, and the engines' weights are its coefficients.
    """

    def __init__(self, queries: Sequence[Examples]) -> None:
        self._engines = queries[0].terms.shape[1]
        useful = [query for query in queries if query.gains.any()]
        self._is_empty = not useful
        if self._is_empty:
            return
        # By column: a few long loops are much faster than a short one for each result.
        self._terms = sparse.vstack([query.terms for query in useful], "csr").tocsc()
        self._transposed = self._terms.T
        self._unit = np.abs(self._terms.data).max(initial=0) or 1  # makes a shrinkage mean the same for every method
        # Each query counts once, as in a measure.
        self._target = np.concatenate([query.gains / query.gains.sum() for query in useful])
        self._relevant = self._target.nonzero()[0]
        self._target_terms = self._transposed @ self._target
        self._sizes = np.array([len(query.gains) for query in useful])
        self._starts = self._sizes.cumsum() - self._sizes

    def fit(self, shrinkage: float, start: Floats | None = None) -> Floats:
        """The best coefficients. `shrinkage` pulls them toward their mean, and a `start` near them saves time."""
        if self._is_empty:
            return np.zeros(self._engines)

        def penalized(scaled: Floats) -> tuple[float, Floats]:
            loss, gradient = self._loss(scaled / self._unit)
            spread = scaled - scaled.mean()
            return loss + shrinkage * (spread**2).sum() / 2, gradient / self._unit + shrinkage * spread

        first = np.full(self._engines, 0.5) if start is None else start * self._unit
        best: Floats = optimize.minimize(penalized, first, jac=True, bounds=optimize.Bounds(0, np.inf)).x / self._unit
        return best

    def _loss(self, coefficients: Floats) -> tuple[float, Floats]:
        """The cross-entropy of the grades under these coefficients, and its gradient."""
        scores = self._terms @ coefficients
        scores -= np.maximum.reduceat(scores, self._starts).repeat(self._sizes)
        odds = np.exp(scores)
        totals = np.add.reduceat(odds, self._starts)
        loss = np.log(totals).sum() - (self._target[self._relevant] * scores[self._relevant]).sum()
        odds *= (1 / totals).repeat(self._sizes)
        return loss, self._transposed @ odds - self._target_terms

    def merit(self, shrinkage: float) -> Floats:
        """Each engine's part of the scores of the relevant results."""
        if self._is_empty:
            return np.zeros(self._engines)
        merit: Floats = as_weights(self.fit(shrinkage)) * self._target_terms
        return merit


def as_weights(coefficients: Floats) -> Floats:
    """Positive weights with a mean of about 1."""
    if not coefficients.any():
        return np.ones(len(coefficients))
    return _rounded(np.maximum(coefficients / coefficients.mean(), _LIGHTEST))


def coordinate_ascent(score: Callable[[Floats], Floats], start: Floats, engines: Sequence[int]) -> Floats:
    """Changes one weight at a time (Metzler and Croft, Information Retrieval 10, 2007), but only for a clear gain.

    Args:
        score: Gives each training query's score under some weights.
        start: The weights to start from.
        engines: The numbers of the engines whose weights may change.
    """
    weights, scores = start, score(start)
    for _ in range(_ROUNDS):
        before = weights
        for engine in engines:
            best = max(_steps(score, weights, engine), key=lambda step: score(step).sum())
            if is_clear_gain(score(best) - scores):
                weights, scores = best, score(best)
        if weights is before:
            break
    return weights


def _steps(score: Callable[[Floats], Floats], weights: Floats, engine: int) -> list[Floats]:
    """Small steps first, as they win ties. A direction ends at its first clear loss."""
    scores = score(weights)
    steps = {}
    for direction in _DIRECTIONS:
        for multiplier in direction:
            steps[multiplier] = _multiplied(weights, engine, multiplier)
            if is_clear_gain(scores - score(steps[multiplier])):
                break
    return [steps[multiplier] for multiplier in sorted(steps, key=lambda own: max(own, 1 / own))]


def _multiplied(weights: Floats, engine: int, multiplier: float) -> Floats:
    changed = weights.copy()
    changed[engine] *= multiplier
    return _rounded(changed)


def _rounded(weights: Floats) -> Floats:
    """To the three digits that the config gets, so that we measure what will be served."""
    return np.array([float(f"{weight:.3g}") for weight in weights])
