"""Resource selection: how well each index suits a query, from how many of its documents have the query's words.

docs/methods.md says how the constants were chosen.
"""

from collections.abc import Sequence
from math import exp, log, sqrt
from typing import NamedTuple

SMOOTHING = 10_000  # words of all indices together that are added to each index's own
EXPONENT = 0.25
FLOOR = 0.25  # so that a boost or a pin still counts in an index that does not suit the query
NOISE = 2  # counts that differ less than this many times what chance gives are taken for one collection's
TOLERANCE = 0.1  # the difference in log idf that is left alone


class Counts(NamedTuple):
    """Of one index, or of all together."""

    with_word: Sequence[int]  # documents, for each word of the query. Every word is in some index.
    documents: int
    occurrences: Sequence[int]  # of each word. Where those are not known, a word counts once in each document.
    size: float  # all words, counted in the same way


def pooled(indices: Sequence[Counts]) -> Counts:
    with_word, documents, occurrences, sizes = zip(*indices, strict=True)
    return Counts(_summed(with_word), sum(documents), _summed(occurrences), sum(sizes))


def suitability(indices: Sequence[Counts], whole: Counts) -> list[float]:
    """From FLOOR to 1: the query's likelihood under each index's language model, over the best index's."""
    likelihoods = [_log_likelihood(index, whole) for index in indices]
    strength = 1 - NOISE / max(_dispersion(indices, whole), NOISE)
    best = max(likelihoods)
    return [max(exp(EXPONENT * strength * (own - best)), FLOOR) for own in likelihoods]


def idf_correction(index: Counts, whole: Counts) -> float:
    """What brings an index's scores near those that one index of all documents would give.

    BM25 rewards a word for being rare. So an index about a subject gives that subject's words the lowest scores.
    """
    own = shared = 0.0
    for count, total in zip(index.with_word, whole.with_word, strict=True):
        if count:
            own += log((index.documents + 1) / (count + 0.5))
            shared += log((whole.documents + 1) / (total + 0.5))
    gap = log(shared / own) if own else 0
    return exp(gap - max(-TOLERANCE, min(gap, TOLERANCE)))


def _summed(rows: Sequence[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(*rows, strict=True)))


def _log_likelihood(index: Counts, whole: Counts) -> float:
    """With Dirichlet smoothing. Dividing by the root of the number of words keeps long queries from extremes."""
    pairs = zip(index.occurrences, whole.occurrences, strict=True)
    chances = ((count + SMOOTHING * total / whole.size) / (index.size + SMOOTHING) for count, total in pairs)
    return sum(map(log, chances)) / sqrt(len(whole.with_word))


def _dispersion(indices: Sequence[Counts], whole: Counts) -> float:
    """Pearson's chi-square for each degree of freedom. It is about 1 for parts of one collection, such as months."""
    chi_square = 0.0
    for index in indices:
        for count, total in zip(index.with_word, whole.with_word, strict=True):
            expected = total * index.documents / whole.documents
            chi_square += (count - expected) ** 2 / expected
    return chi_square / (len(whole.with_word) * (len(indices) - 1))
