"""Sorting by pairwise majority, for Condorcet Fuse."""

import numpy as np

from reranker.fusion.votes import Ints, Votes


def majority_order(v: Votes) -> Ints:
    """Quicksort, with all partitions of a level split at once. No result is beaten by the one right after it.

    A drawn contest goes to the best rank, then the key. Pivots are the middle of that same order, so a cycle always
    resolves the same way.
    """
    cell, first = np.unique(v.group * len(v.engines) + v.engine, return_index=True)  # repeats have no say in a contest
    group, engine, rank, weight = v.group[first], v.engine[first], v.rank[first], v.weight[first]
    turnout = np.bincount(group, weight, v.size)
    order = v.order(np.zeros(v.size))[0]
    seed = np.argsort(order)
    part = np.zeros(v.size, np.int64)
    while part.max(initial=-1) + 1 < v.size:
        sizes = np.bincount(part)
        pivot = order[sizes.cumsum() - (sizes + 1) // 2][part]
        wanted = pivot[group] * len(v.engines) + engine
        found = np.minimum(np.searchsorted(cell, wanted), len(cell) - 1)
        # Count all the pivot's engines against a result, then correct those that returned the result too.
        correction = np.where(cell[found] == wanted, np.sign(rank[found] - rank) + 1, 1)
        margin = np.bincount(group, weight * correction, v.size) - turnout[pivot]
        drawn = np.abs(margin) <= 1e-12 * (turnout + turnout[pivot])
        side = np.where(drawn, np.sign(seed - seed[pivot]), -np.sign(margin)).astype(np.int64)
        part = np.unique(3 * part + side, return_inverse=True)[1]
        order = order[np.argsort(part[order], kind="stable")]
    return order
