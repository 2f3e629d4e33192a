"""How far engines confirm each other: the weights of `agreement_rrf`."""

import numpy as np

from reranker.fusion.votes import Floats, Ints, Votes

TOP = 10
FLOOR = 0.05  # the weight of an engine that none confirms
_DISCOUNT = 1 / np.log2(np.arange(2, TOP + 2))


def credibility(v: Votes) -> Floats:
    """Each engine's weight: how much of its top other engines return too, and how credible those are."""
    engines, is_top = len(v.engines), v.rank <= TOP
    shared = np.unique(v.group[is_top & (v.count[v.group] > 1)])
    row = np.full(v.size, -1)
    row[shared] = np.arange(len(shared))
    returned, worth = np.zeros((2, len(shared) + 1, engines))  # the last row takes the results that do not matter
    returned[row[v.group], v.engine] = 1
    worth[row[v.group[is_top]], v.engine[is_top]] = _DISCOUNT[v.rank[is_top] - 1] / _DISCOUNT.sum()
    returned, worth = returned[:-1], worth[:-1]

    # Engines whose tops are nearly the same may be one source. Their support for each other counts only as far
    # as independent engines confirm them.
    length = np.bincount(v.engine[is_top], minlength=engines)
    shorter, longer = np.minimum.outer(length, length), np.maximum.outer(length, length)
    compared = np.where(shorter >= 5, shorter, longer).clip(1)  # a very short top is inside another by chance
    alike = shared_results(v.group[is_top], v.engine[is_top], engines) / compared
    others = 1 - np.eye(engines)
    mirrors = others * np.clip((alike - 0.6) / 0.2, 0, 1)
    confirmed = (worth * np.minimum(returned @ (others - mirrors), 1)).sum(axis=0)
    if not confirmed.any():
        return np.ones(engines)
    heard = others - mirrors * (1 - np.minimum(5 * confirmed, 1))

    def support(voices: Floats) -> Floats:
        total: Floats = (worth * np.log2(1 + (returned * voices) @ heard)).sum(axis=0)
        return total

    direct = support(np.ones(engines))
    weights = FLOOR * (length.clip(1) / TOP) ** 0.25 + 0.25 * direct + 0.75 * support(direct / direct.max())
    # Two mirrors are still weak evidence: less than any two engines that agree independently.
    return np.maximum(weights, 0.75 * mirrors.max(axis=0) * weights[confirmed > 0].min())  # type: ignore[no-any-return]


def shared_results(group: Ints, engine: Ints, engines: int) -> Floats:
    """For each pair of engines, how many results both have. The diagonal has each engine's own count."""
    is_shared = np.bincount(group)[group] > 1
    rows = np.unique(group[is_shared], return_inverse=True)[1]
    has = np.zeros((rows.max(initial=-1) + 1, engines))
    has[rows, engine[is_shared]] = 1
    both = has.T @ has
    np.fill_diagonal(both, np.bincount(engine, minlength=engines))
    return both
