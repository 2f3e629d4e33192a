"""Resource selection: how well each index suits a query, from how many of its documents have the query's words.

The constants were chosen on six public collections. Leaving any one out of that choice changes nDCG@10 by under .003.
"""

import numpy as np

from reranker.fusion.votes import Floats

SMOOTHING = 10_000  # words of all indices together that are added to each index's own
EXPONENT = 0.3
FLOOR = 0.25  # so that a boost or a pin still counts in an index that does not suit the query
NOISE = 2  # counts that differ less than this many times what chance gives are taken for one collection's
TOLERANCE = 0.2  # the difference in log idf that is left alone


def suitability(counts: Floats, documents: Floats, lengths: Floats) -> Floats:
    """From FLOOR to 1: the query's likelihood under each index's language model (Si and others, CIKM 2002).

    Args:
        counts: for each index, how many of its documents have each word. Every word is in some index.
        documents: how many each index has.
        lengths: the distinct words in its average document.
    """
    words, totals, sizes = counts.shape[1], counts.sum(axis=0), documents * lengths
    chances = (counts + SMOOTHING * totals / sizes.sum()) / (sizes + SMOOTHING)[:, None]
    likelihood = np.log(chances).sum(axis=1) / words**0.5
    # Parts of one collection, such as an index for each month, differ only by chance. Pearson's test tells.
    expected = documents[:, None] * (totals / documents.sum())
    dispersion = ((counts - expected) ** 2 / expected).sum() / (words * (len(documents) - 1))
    strength = 1 - NOISE / max(dispersion, NOISE)
    factors: Floats = np.maximum(np.exp(EXPONENT * strength * (likelihood - likelihood.max())), FLOOR)
    return factors


def idf_correction(counts: Floats, documents: Floats) -> Floats:
    """What brings each index's scores near those that one index of all documents would give.

    BM25 rewards a word for being rare. So an index about a subject gives that subject's words the lowest scores.
    """
    is_present = counts > 0
    own = (np.log((documents[:, None] + 1) / (counts + 0.5)) * is_present).sum(axis=1)
    shared = is_present @ np.log((documents.sum() + 1) / (counts.sum(axis=0) + 0.5))
    gap = np.log((shared + 1e-9) / (own + 1e-9))
    factors: Floats = np.exp(gap - gap.clip(-TOLERANCE, TOLERANCE))
    return factors
