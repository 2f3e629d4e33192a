"""What a run needs so that evaluators read it in our order: ids that differ, and scores that fall."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reranker.fusion.votes import Floats

_TINY = int(np.float32(1e-30).view(np.int32))
log = logging.getLogger("reranker")


def unique_ids(query: str, docs: Sequence[str]) -> Sequence[str]:
    """One query's ids. An id that comes again gets its rank as a suffix."""
    if len(set(docs)) == len(docs):
        return docs
    log.warning("query %s has different results with one id: the later ones end in ~ and their rank", query)
    first: dict[str, int] = {}
    return [doc if first.setdefault(doc, rank) == rank else f"{doc}~{rank}" for rank, doc in enumerate(docs, 1)]


def falling(scores: Floats) -> NDArray[np.float32]:
    """The nearest scores that strictly fall in single precision, which is all that some evaluators keep."""
    # Count floats as whole steps from zero, skipping the tiny ones that a reader might round to zero.
    steps = np.maximum(np.abs(scores).astype(np.float32).view(np.int32) - _TINY, 0) * np.sign(scores).astype(np.int64)
    place = np.arange(len(steps))
    steps = np.minimum.accumulate(steps + place) - place
    sizes = (np.abs(steps) + _TINY).astype(np.int32).view(np.float32)
    nudged: NDArray[np.float32] = sizes * np.sign(steps).astype(np.float32)
    return nudged
