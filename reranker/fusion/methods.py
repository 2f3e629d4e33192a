"""The fusion formulas and their registry. In each, r is a rank and N the number of engines that returned a result."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from reranker.fusion.agreement import credibility
from reranker.fusion.majority import majority_order
from reranker.fusion.scales import best_of, by_scale
from reranker.fusion.votes import Floats, Scores, Votes
from reranker.specs import Registry, Spec

Method = Spec[Scores]
METHODS = Registry[Scores]("method")

Offset = Annotated[float, Meta(ge=0, le=1e6)]
Norm = Literal["minmax", "zscore", "sum", "rank"]
RRF_K = 60
# These compare a query's lists or results with each other, so they need a table for each query. The others read only
# a result's own votes and the lists that those are in.
NEED_WHOLE_QUERY = {"agreement_rrf", "borda", "condorcet"}

# What the cluster does alone, for comparison, and the `search_type` of each. Only live engines can be asked so.
BASELINES = {"opensearch": "query_then_fetch", "opensearch-dfs": "dfs_query_then_fetch"}


@lru_cache(256)
def parse_method(text: str) -> Method:
    """A method for a search, which may be a baseline."""
    name = text.strip().lower()
    return Spec(name, own_scores, {}) if name in BASELINES else METHODS.parse(text)


def own_scores(v: Votes) -> Scores:
    """The scores as the engines gave them."""
    return best_of(v, v.score)


@METHODS.add
def auto(v: Votes) -> Scores:
    """Merges live engines by score, favouring those that suit the query. Lists that share no scale are fused by RRF."""
    return by_scale(v, RRF_K) if any(v.scales) else rrf(v)


@METHODS.add
def rr(v: Votes) -> Scores:
    """Reciprocal rank: Σ 1/r."""
    return rrf(v, k=0)


@METHODS.add
def rrf(v: Votes, *, k: Offset = RRF_K) -> Scores:
    """Reciprocal rank fusion: Σ 1/(k + r). Cormack, Clarke and Buettcher, SIGIR 2009."""
    return v.sum(1 / (k + v.rank))


@METHODS.add
def isr(v: Votes) -> Scores:
    """Inverse square rank: N · Σ 1/r². Mourão, Martins and Magalhães, TREC 2013."""
    return v.sum(1 / v.rank**2, times=v.count)


@METHODS.add
def log_isr(v: Votes) -> Scores:
    """ln(N) · Σ 1/r². Mourão, Martins and Magalhães, TREC 2013."""
    return logn_isr(v, sigma=0)


@METHODS.add
def logn_isr(v: Votes, *, sigma: Offset = 0.01) -> Scores:
    """ln(N + sigma) · Σ 1/r². Mourão, Martins and Magalhães, TREC 2013."""
    return v.sum(1 / v.rank**2, times=np.log(v.count + sigma))


@METHODS.add
def condorcet(v: Votes) -> Scores:
    """Condorcet Fuse: a sort by pairwise majority. Montague and Aslam, CIKM 2002."""
    total = np.empty(v.size)
    total[majority_order(v)] = np.arange(v.size, 0, -1)
    turnout = v.sum(np.ones(len(v.rank)))
    return Scores(total, turnout.shares * (total / turnout.total)[v.group])


@METHODS.add
def borda(v: Votes) -> Scores:
    """Borda count: of C results, rank r earns C - r + 1 points, and those that an engine left out share the points
    that remain. Aslam and Montague, SIGIR 2001."""
    leftover = np.where(v.lengths > 0, (v.size - v.lengths + 1) / 2, 0)
    points = v.sum(np.maximum(v.size - v.rank + 1, leftover[v.engine]))  # a rank past a gap is no worse than none
    return Scores(points.total + leftover @ v.weights - v.sum(leftover[v.engine]).total, points.shares)


@METHODS.add
def rbc(v: Votes, *, phi: Annotated[float, Meta(gt=0, lt=1)] = 0.95) -> Scores:
    """Rank-biased centroids: Σ (1 - phi) · phi^(r - 1). Bailey, Moffat, Scholer and Thomas, SIGIR 2017."""
    return v.sum((1 - phi) * phi ** (v.rank - 1.0))


@METHODS.add
def agreement_rrf(v: Votes, *, k: Offset = RRF_K) -> Scores:
    """RRF in which, for each query, an engine counts for more as others confirm its top results. Needs no labels."""
    return rrf(v.reweighted(v.weights * credibility(v)), k=k)


@METHODS.add
def combsum(v: Votes, *, norm: Norm = "minmax") -> Scores:
    """The sum of normalised scores. Fox and Shaw, TREC-2."""
    return v.sum(normalised(v, norm))


@METHODS.add
def combmnz(v: Votes, *, norm: Norm = "minmax") -> Scores:
    """N times the sum of normalised scores. Fox and Shaw, TREC-2."""
    return v.sum(normalised(v, norm), times=v.count)


@METHODS.add
def combanz(v: Votes, *, norm: Norm = "minmax") -> Scores:
    """The sum of normalised scores, over N. Fox and Shaw, TREC-2."""
    return v.sum(normalised(v, norm), times=1 / v.count)


@METHODS.add
def combmax(v: Votes, *, norm: Norm = "minmax") -> Scores:
    """The highest normalised score. Fox and Shaw, TREC-2."""
    return best_of(v, normalised(v, norm) * v.weight)


def normalised(v: Votes, norm: Norm) -> Floats:
    """Each engine's scores on a common scale (Lee, SIGIR 1997; Montague and Aslam, CIKM 2001).

    Where an engine's scores are all equal, each counts as its best: 1, an equal part of 1, or a z-score of 0.
    """
    length = v.lengths[v.engine]
    if norm == "rank":
        by_rank: Floats = 1 - (v.rank - 1) / v.per_engine(v.rank.astype(np.float64), np.maximum)
        return by_rank
    above = v.score - v.per_engine(v.score, np.minimum, np.inf)
    spread = v.per_engine(above, np.maximum)
    unit: Floats = np.divide(above, spread, out=np.ones(len(above)), where=spread > 0)
    if norm == "minmax":
        return unit
    if norm == "sum":
        return unit / v.per_engine(unit)
    centred = unit - v.per_engine(unit) / length
    standard: Floats = centred / np.where(spread > 0, np.sqrt(v.per_engine(centred**2) / length), 1)
    return standard
