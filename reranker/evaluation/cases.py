"""Judged queries in the form that tuning needs: ready to be ranked again under any method and weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from reranker.evaluation.judgments import comparable
from reranker.evaluation.measures import Evaluator
from reranker.formats.pages import Query
from reranker.fusion.lists import Table
from reranker.fusion.methods import Method
from reranker.fusion.votes import Floats, Ints, Votes


@dataclass(frozen=True)
class Case:
    """One judged query."""

    query: str
    votes: Votes
    engines: Ints  # for each engine in `votes`, its number among all engines
    ids: Sequence[str]  # by row
    grades: Floats  # by row
    merged: "Case | None" = None  # what `auto` sees, if engines score differently when they are searched together

    @property
    def has_scores(self) -> bool:
        """Whether every result has a score, as score methods need."""
        scores = self.votes.row_score
        return not len(self.ids) or (scores is not None and bool(np.isfinite(scores).all()))

    @property
    def scales(self) -> Sequence[object]:
        """The scale of each engine's scores. Only live engines have one."""
        return self.votes.scales

    def only(self, kept: ArrayLike) -> "Case":
        """As if the other engines had not been asked. `kept` has a boolean for each of all engines."""
        votes = self.votes
        is_kept = np.asarray(kept)[self.engines]
        if is_kept.all():
            return self
        kept_votes = np.flatnonzero(is_kept[votes.engine])
        kept_votes = kept_votes[np.argsort(votes.row[kept_votes])]
        rows = votes.row[kept_votes]
        results, group = np.unique(votes.group[kept_votes], return_inverse=True)
        fewer = Votes(
            engines=list(compress(votes.engines, is_kept)),
            weights=votes.weights[is_kept],
            group=group,
            engine=is_kept.cumsum()[votes.engine[kept_votes]] - 1,
            rank=votes.rank[kept_votes],
            score=None if votes.row_score is None else votes.row_score[rows],
            repeats=True,  # the copies that may not vote are already gone
            keys=[votes.keys[at] for at in results.tolist()] if votes.keys else (),
        )
        fewer.scales = list(compress(votes.scales, is_kept))
        ids = [self.ids[row] for row in rows.tolist()]
        merged = self.merged.only(kept) if self.merged and is_kept.sum() > 1 else None
        return Case(self.query, fewer, self.engines[is_kept], ids, self.grades[rows], merged)

    def ranked(self, method: Method, weights: Floats, depth: int | None) -> list[str]:
        """The first `depth` ids of the fused list. `weights` has one for each of all engines."""
        if self.merged and method.name == "auto":
            return self.merged.ranked(method, weights, depth)
        if not len(self.ids):
            return []
        votes = self.votes.reweighted(weights[self.engines])
        return self.top(method(votes).total, depth)

    def top(self, scores: Floats, depth: int | None) -> list[str]:
        """The first `depth` ids, if each result has this fused score."""
        order, _ = self.votes.order(scores, depth)
        return [self.ids[row] for row in self.votes.best_row[order].tolist()]

    def shuffled(self, random: np.random.Generator, depth: int | None) -> list[str]:
        """The first `depth` ids of the results in random order."""
        return [self.ids[row] for row in random.permutation(self.votes.best_row)[:depth].tolist()]


def judged_cases(tables: Iterable[tuple[Query, Table]], engines: Sequence[str], evaluator: Evaluator) -> list[Case]:
    """The judged queries among these, in an order that looks random but is always the same."""
    numbers = {name: number for number, name in enumerate(engines)}
    cases = []
    unjudged: dict[str, Sequence[str]] = {}
    for query, table in tables:
        name = evaluator.qrels.name(query.key)
        grades = evaluator.qrels.grades.get(name)
        if not grades:
            unjudged[query.key] = []
            continue
        present = np.array([numbers[name] for name in table.votes.engines], np.int64)
        votes = table.votes.reweighted(np.ones(len(present)))
        ids = comparable(table.doc_ids(np.arange(len(table.keys))))
        by_row = np.array([grades.get(id_, 0.0) for id_ in ids])
        cases.append(Case(name, votes, present, ids, by_row))
    evaluator.qrels.check(unjudged | {case.query: case.ids for case in cases}, "the input")
    return sorted(cases, key=lambda case: sha256(case.query.encode()).digest())  # ids often run in order of topic
