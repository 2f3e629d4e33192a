"""Combines a reranking model's scores with those of the first stage."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def mix(model_scores: ArrayLike, first_scores: ArrayLike, weight: float = 0.7) -> NDArray[np.float64]:
    """The weighted sum of two z-scores. Outside its domain, a model alone can be worse than no model.

    Args:
        model_scores: The model's score for each hit.
        first_scores: The first stage's score for the same hits, in the same order.
        weight: The model's share, from 0 to 1.
    """
    return weight * _z_scores(model_scores) + (1 - weight) * _z_scores(first_scores)


def _z_scores(scores: ArrayLike) -> NDArray[np.float64]:
    values = np.asarray(scores, dtype=np.float64)
    if values.size == 0 or values.min() == values.max():  # rounding can give equal values a deviation above zero
        return np.zeros_like(values)
    values = values / np.abs(values).max()  # so that squares neither overflow nor vanish
    standardized: NDArray[np.float64] = (values - values.mean()) / values.std()
    return standardized
