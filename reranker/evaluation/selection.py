"""Nested cross-validation: inner folds choose a method and its weights, and outer folds measure that choice."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any

import numpy as np

from reranker.evaluation.cases import Case
from reranker.evaluation.learning import Examples, Regression, as_weights, coordinate_ascent, terms_of
from reranker.evaluation.measures import Evaluator
from reranker.evaluation.significance import is_clear_gain
from reranker.fusion.methods import METHODS
from reranker.fusion.votes import Floats

FOLDS = 5
Folds = frozenset[int]
ALL_FOLDS = frozenset(range(FOLDS))
Kept = tuple[bool, ...]  # for each engine, whether it is asked

_PLAIN = (
    "rrf", "rrf(k=20)", "rrf(k=5)", "rrf(k=200)", "rr", "isr", "log_isr", "logn_isr", "borda", "rbc", "rbc(phi=0.8)",
    "rbc(phi=0.98)", "agreement_rrf", "agreement_rrf(k=20)", "combsum", "combmnz", "combsum(norm=zscore)",
    "combsum(norm=sum)",
)  # fmt: skip
_WEIGHTED_SUMS = ("rrf", "rrf(k=10)", "agreement_rrf", "combsum")
_SHRINKAGES = (4.0, 1.0, 0.25, 0.0625)  # from the most cautious
_SHUFFLES = 10
_MOST_SEARCHED = 12  # coordinate ascent ranks every query again for each step, so it moves only this many weights
_TOP = 10


class Weighting(Enum):
    EQUAL = auto()
    BEST_ENGINE = auto()  # it has weight 1, and the others 0
    REGRESSION = auto()
    ASCENT = auto()


@dataclass(frozen=True)
class Candidate:
    """A method, and a way to find its weights."""

    method: str
    weighting: Weighting = Weighting.EQUAL
    shrinkage: float = 0.0  # of a regression


class Selection:
    """Case i is in fold i mod 5. Learning and choosing see only the folds that they are given.

    Args:
        cases: The judged queries.
        evaluator: Has the one measure to raise.
        engines: How many engines there are.
        keep: How many of them a candidate may use.
        progress: Is called with 1 for each setting that is scored on a fold.
    """

    def __init__(
        self, cases: list[Case], evaluator: Evaluator, *, engines: int, keep: int, progress: Callable[[int], None]
    ) -> None:
        self._cases = cases
        self._evaluator = evaluator
        self._engines = engines
        self._keep = keep
        self._progress = progress
        self._fold = np.arange(len(cases)) % FOLDS
        self._is_live = any(case.scales for case in cases)
        self.untuned = Candidate("auto" if self._is_live else "rrf")
        self.best_engine = Candidate(self.untuned.method, Weighting.BEST_ENGINE)
        # The same questions come up in many folds.
        self._list_scores: dict[tuple[str, int], float] = {}
        self.weights = cache(self._weights)
        self._kept = cache(self._choose_engines)
        self._restricted = cache(self._restrict)
        self._terms = cache(self._make_terms)
        self._examples = cache(self._make_examples)
        self._coefficients = cache(self._fit)
        self._scores = cache(self._score)

    def cross_validated(self) -> Floats:
        """Each case's score under the candidate that is best on the other folds."""
        scores = np.zeros(len(self._cases))
        for fold in ALL_FOLDS:
            rest = ALL_FOLDS - {fold}
            scores[self._fold == fold] = self._on_fold(self.best(rest), rest, fold)
        return scores

    def best(self, folds: Folds = ALL_FOLDS) -> Candidate:
        """The candidate with the best held-out score on these folds. A tie goes to the simpler one."""
        return max(self._candidates(folds), key=lambda candidate: self.held_out(candidate, folds).sum())

    def held_out(self, candidate: Candidate, folds: Folds = ALL_FOLDS) -> Floats:
        """The score of each case in these folds, under weights learned from the rest of them. Other cases get 0."""
        scores = np.zeros(len(self._cases))
        for fold in folds:
            scores[self._fold == fold] = self._on_fold(candidate, folds - {fold}, fold)
        return scores

    def fitted(self, candidate: Candidate) -> float:
        """The mean score under the weights that are learned from all cases. Those cases flatter it."""
        return float(np.concatenate([self._on_fold(candidate, ALL_FOLDS, fold) for fold in ALL_FOLDS]).mean())

    def by_chance(self) -> Floats:
        """Each case's mean score when its results are in random order."""
        random = np.random.default_rng(0)
        depth = self._evaluator.depth
        scores = np.zeros(len(self._cases))
        for _ in range(_SHUFFLES):
            scores += self._score_run({case.query: case.shuffled(random, depth) for case in self._cases})
        return scores / _SHUFFLES

    def _candidates(self, folds: Folds) -> list[Candidate]:
        """From the simplest."""
        has_scores = all(case.has_scores for case in self._cases)

        def usable(methods: tuple[str, ...]) -> list[str]:
            return [method for method in methods if has_scores or not method.startswith("comb")]

        candidates = [self.untuned, self.best_engine, *map(Candidate, usable(_PLAIN))]
        if self._is_live:
            candidates.append(Candidate(self.untuned.method, Weighting.ASCENT))
        return candidates + [self._best_regression(method, folds) for method in usable(_WEIGHTED_SUMS)]

    def _weights(self, candidate: Candidate, folds: Folds) -> Floats:
        """Each engine's weight, as learned from these folds."""
        if candidate.weighting is Weighting.BEST_ENGINE:
            best = self._alone[:, self._members(folds)].sum(axis=1).argmax()
            return np.where(np.arange(self._engines) == best, 1.0, 0.0)
        kept = np.array(self._kept(folds), np.float64)
        if candidate.weighting is Weighting.REGRESSION:
            return kept * as_weights(self._coefficients(candidate.method, folds)[candidate.shrinkage])
        if candidate.weighting is Weighting.ASCENT:
            return self._ascend(candidate.method, kept, folds)
        return kept

    # Regression

    def _best_regression(self, method: str, folds: Folds) -> Candidate:
        """The folds choose the shrinkage. Less of it must be a clear gain, as it lets weights follow noise too."""
        cautious, *bolder = (Candidate(method, Weighting.REGRESSION, shrinkage) for shrinkage in _SHRINKAGES)
        scores = {own: self.held_out(own, folds)[self._members(folds)] for own in (cautious, *bolder)}
        better = [own for own in bolder if is_clear_gain(scores[own] - scores[cautious])]
        return max(better, key=lambda own: scores[own].sum(), default=cautious)

    def _fit(self, method: str, folds: Folds) -> dict[float, Floats]:
        """The coefficients under each shrinkage."""
        examples = self._examples(method, self._kept(folds))
        regression = Regression([examples[at] for at in self._members(folds)])
        fitted = {}
        previous = None
        for shrinkage in _SHRINKAGES:
            fitted[shrinkage] = previous = regression.fit(shrinkage, start=previous)
        return fitted

    def _make_examples(self, method: str, kept: Kept) -> list[Examples]:
        return list(map(Examples.of, self._restricted(kept), self._terms(method, kept)))

    def _make_terms(self, method: str, kept: Kept) -> list[Any]:
        formula = METHODS.parse(method)
        return [terms_of(case, formula, self._engines) for case in self._restricted(kept)]

    # Coordinate ascent

    def _ascend(self, method: str, start: Floats, folds: Folds) -> Floats:
        def score(weights: Floats) -> Floats:
            return np.concatenate([self._scores(method, tuple(weights.tolist()), fold) for fold in sorted(folds)])

        engines = [engine for engine in self._by_influence(method, folds) if start[engine]]
        return coordinate_ascent(score, start, engines[:_MOST_SEARCHED])

    def _by_influence(self, method: str, folds: Folds) -> list[int]:
        """First come the engines with the most results that are relevant, or in the top of the fused list."""
        formula = METHODS.parse(method)
        influence = np.zeros(self._engines)
        for case in (self._cases[at] for at in self._members(folds)):
            votes = case.votes
            if votes.size:
                top, _ = votes.order(formula(votes).total, _TOP)
                matters = np.isin(votes.group, top) | (case.grades[votes.row] > 0)
                influence += np.bincount(case.engines[votes.engine[matters]], minlength=self._engines)
        return [int(engine) for engine in np.argsort(-influence, kind="stable")]

    # Fewer engines

    @cached_property
    def _alone(self) -> Floats:
        """The score of each engine (row) by itself on each case (column)."""
        scores = np.zeros((self._engines, len(self._cases)))
        for engine in range(self._engines):
            cases = [case.only(np.arange(self._engines) == engine) for case in self._cases]
            scores[engine] = self._measure(cases, self.untuned.method, np.ones(self._engines))
        return scores

    def _choose_engines(self, folds: Folds) -> Kept:
        """Drops the engines of least merit in steps, so that of two similar engines one can take the other's part."""
        kept = np.arange(self._engines)
        while len(kept) > self._keep:
            every = self._examples("rrf", (True,) * self._engines)
            examples = [Examples(every[at].terms[:, kept], every[at].gains) for at in self._members(folds)]
            by_merit = np.argsort(Regression(examples).merit(_SHRINKAGES[0]), kind="stable")
            kept = np.sort(kept[by_merit[-max(len(kept) // 2, self._keep) :]])
        return tuple(np.isin(np.arange(self._engines), kept).tolist())

    def _restrict(self, kept: Kept) -> list[Case]:
        return [case.only(kept) for case in self._cases]

    # Scoring

    def _on_fold(self, candidate: Candidate, learned_from: Folds, fold: int) -> Floats:
        return self._scores(candidate.method, tuple(self.weights(candidate, learned_from).tolist()), fold)

    def _score(self, method: str, weights: tuple[float, ...], fold: int) -> Floats:
        self._progress(1)
        kept = tuple(map(bool, weights))
        cases = self._restricted(kept)[fold::FOLDS]
        if method not in _WEIGHTED_SUMS or set(weights) <= {0, 1}:
            return self._measure(cases, method, np.array(weights))
        # Many weights are tried for these methods, and one product is much faster than the formula.
        totals = (terms @ np.array(weights) for terms in self._terms(method, kept)[fold::FOLDS])
        depth = self._evaluator.depth
        return self._score_run({case.query: case.top(own, depth) for case, own in zip(cases, totals, strict=True)})

    def _measure(self, cases: list[Case], method: str, weights: Floats) -> Floats:
        formula = METHODS.parse(method)
        return self._score_run({case.query: case.ranked(formula, weights, self._evaluator.depth) for case in cases})

    def _score_run(self, run: dict[str, list[str]]) -> Floats:
        """Most changes to the weights leave the top of most lists as it was, so each list is scored only once."""
        keys = {query: (query, hash(tuple(docs))) for query, docs in run.items()}
        new = [query for query, key in keys.items() if key not in self._list_scores]
        if new:
            (scores,) = self._evaluator.score(run, new).values()
            self._list_scores |= {keys[query]: score for query, score in scores.items()}
        return np.array([self._list_scores[key] for key in keys.values()])

    def _members(self, folds: Folds) -> list[int]:
        return [at for at in range(len(self._cases)) if at % FOLDS in folds]
