"""What a run needs so that evaluators read it in our order: ids that differ, and scores that fall."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reranker.fusion.votes import Floats, Ints

_TINY = int(np.float32(1e-30).view(np.int32))
_SPARE_BITS = (1 << 29) - 1  # those of a double that single precision drops
_TIE_MARK = 0x0A5C3E7  # arbitrary, and small enough that single precision rounds it away
log = logging.getLogger("reranker")


def unique_ids(query: str, docs: Sequence[str]) -> Sequence[str]:
    """One query's ids. An id that comes again gets its rank as a suffix."""
    if len(set(docs)) == len(docs):
        return docs
    log.warning("query %s has different results with one id: the later ones end in ~ and their rank", query)
    first: dict[str, int] = {}
    return [doc if first.setdefault(doc, rank) == rank else f"{doc}~{rank}" for rank, doc in enumerate(docs, 1)]


def falling(scores: Floats, query: Ints | int = 0) -> NDArray[np.float32]:
    """The nearest scores that strictly fall in single precision, which is all that some evaluators keep.

    `query` numbers the lists, where several lie end to end.
    """
    # Count floats as whole steps from zero, skipping the tiny ones that a reader might round to zero.
    steps = np.maximum(np.abs(scores).astype(np.float32).view(np.int32) - _TINY, 0) * np.sign(scores).astype(np.int64)
    place = np.arange(len(steps)) - (query << 34)  # a drop past the range of steps lets each list start afresh
    steps = np.minimum.accumulate(steps + place) - place
    sizes = (np.abs(steps) + _TINY).astype(np.int32).view(np.float32)
    nudged: NDArray[np.float32] = sizes * np.sign(steps).astype(np.float32)
    return nudged


def nearly_exact(scores: Floats, query: Ints | int = 0) -> Floats:
    """As `falling`, but a score that need not move keeps all its digits."""
    apart = falling(scores, query)
    return np.where(apart == scores.astype(np.float32), scores, apart)


def with_marked_ties(scores: Floats) -> Floats:
    """As `nearly_exact`, and a score that was equal to the one before has a mark in its last digits.

    A method that normalizes scores would otherwise spread a list of equal ones from 1 to 0.
    """
    written = nearly_exact(scores)
    is_tied = (np.diff(scores, prepend=np.inf) == 0) & (written != 0)
    written.view(np.int64)[is_tied] = written.view(np.int64)[is_tied] & ~_SPARE_BITS | _TIE_MARK
    return written


def with_ties_restored(scores: Floats) -> Floats:
    """Undoes `with_marked_ties`. Other scores stay as they are."""
    is_tied = scores.view(np.int64) & _SPARE_BITS == _TIE_MARK
    if not is_tied.any():
        return scores
    is_tied[1:] &= np.isclose(scores[1:], scores[:-1], rtol=1e-6, atol=1e-29)
    restored: Floats = scores[np.maximum.accumulate(np.where(is_tied, 0, np.arange(len(scores))))]
    return restored
