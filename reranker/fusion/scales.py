"""`auto`: engines whose scores share a scale become one list, and those lists are fused."""

import numpy as np

from reranker.fusion.votes import Floats, Ints, Scores, Votes


def by_scale(v: Votes, k: float) -> Scores:
    """One list keeps its scores. Words and vectors are fused by score, and any other lists by RRF."""
    lists = _lists(v)
    factors = np.array([scale.factor if scale else 1 for scale in v.scales])
    if len(lists) == 1 and any(v.scales[engine] for engine in lists[0]):
        return best_of(v, v.score * (v.weights * factors)[v.engine])
    kinds = sorted(scale.kind if scale else "" for scale in (v.scales[engines[0]] for engines in lists))
    shares = np.zeros(len(v.engine))
    for engines in lists:
        weight = v.weights[engines].max()
        if kinds == ["vectors", "words"]:
            votes, scores = _merged(v, engines, factors)
            shares[votes] = weight * _spread(scores[: v.lengths[engines].max()], scores)
        elif len(engines) > 1:
            votes, _ = _merged(v, engines, factors)
            shares[votes] = weight / (k + np.arange(1, len(votes) + 1))
        else:
            is_own = v.engine == engines[0]
            shares[is_own] = weight * (1 / (k + v.rank[is_own]))
    return Scores(np.bincount(v.group, shares, v.size).astype(np.float64), shares)


def best_of(v: Votes, terms: Floats) -> Scores:
    """Each result's highest term. Votes that tie for it share it."""
    total = np.maximum.reduceat(terms, v.start)
    highest = terms == total[v.group]
    return Scores(total, terms * highest / np.bincount(v.group, highest)[v.group])


def _lists(v: Votes) -> list[list[int]]:
    """The engines of each list. An engine with no scale is a list of its own."""
    lists: dict[object, list[int]] = {}
    for engine, scale in enumerate(v.scales):
        lists.setdefault((scale.kind, scale.name) if scale else engine, []).append(engine)
    return list(lists.values())


def _merged(v: Votes, engines: list[int], factors: Floats) -> tuple[Ints, Floats]:
    """The best vote of these engines for each result, and its weighted score; highest first."""
    assert v.row_score is not None or not len(v.row)
    is_member = np.zeros(len(v.engines), bool)
    is_member[engines] = True
    votes = is_member[v.engine].nonzero()[0]
    own = np.zeros(0) if v.row_score is None else v.row_score[v.row[votes]]
    scores = own * (v.weights * factors)[v.engine[votes]]
    order = np.lexsort((v.engine[votes], v.rank[votes], -scores))
    firsts = np.sort(np.unique(v.group[votes[order]], return_index=True)[1])
    return votes[order[firsts]], scores[order[firsts]]


def _spread(top: Floats, scores: Floats) -> Floats:
    """How many deviations each score is above the least of the top. Where all are equal, each counts as one."""
    if not len(top) or top[0] == top[-1]:
        return np.ones(len(scores))
    spread: Floats = np.maximum(scores - top[-1], 0) / top.std()
    return spread
