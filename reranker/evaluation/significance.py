"""Whether a difference between two runs is more than chance. `gains` has the difference on each query."""

from collections.abc import Sequence

import numpy as np

from reranker.errors import needs_extra
from reranker.fusion.votes import Floats

SIGNIFICANT = 0.05
CONFIDENCE = 0.95
PERMUTATIONS = 100_000
TIE = 1e-9  # a smaller difference is a rounding error
_CELLS = 1 << 20  # signs that are held in memory at one time


def standard_error(gains: Floats) -> float:
    """Of the mean. It needs two queries or more."""
    return float(gains.std(ddof=1) / np.sqrt(len(gains)))


def is_clear_gain(gains: Floats) -> bool:
    """Whether the mean is more than one standard error above zero."""
    return len(gains) > 1 and bool(gains.mean() > standard_error(gains) + TIE)


def paired_test(gains: Floats) -> float:
    """The p-value of Student's two-sided paired t-test."""
    with needs_extra("eval"):
        from scipy.special import stdtr  # scipy.stats takes half a second to import

    if len(gains) < 2 or not (np.abs(gains) > TIE).any():
        return 1.0
    error = standard_error(gains)
    return float(2 * stdtr(len(gains) - 1, -abs(gains.mean()) / error)) if error else 0.0


def confidence_interval(gains: Floats) -> tuple[float, float] | tuple[None, None]:
    """Student's 95% interval of the mean. One query has none."""
    with needs_extra("eval"):
        from scipy.special import stdtrit

    if len(gains) < 2:
        return None, None
    margin = stdtrit(len(gains) - 1, (1 + CONFIDENCE) / 2) * standard_error(gains)
    return float(gains.mean() - margin), float(gains.mean() + margin)


def randomization_test(gains: Floats, seed: int = 0) -> float:
    """The p-value of Fisher's two-sided paired randomization test (Smucker, Allan and Carterette, CIKM 2007).

    It is the share of the ways to swap the two runs' scores that give a difference at least as large as this one.
    All ways are tried if there are at most 100,000. Otherwise `seed` draws that many.
    """
    gains = gains[np.abs(gains) > TIE]  # swapping a tie changes nothing
    total = gains.sum()

    def count_extreme(swapped: np.ndarray) -> int:
        return int((np.abs(total - 2 * (swapped @ gains)) >= abs(total) - TIE).sum())

    ways: int = 2 ** len(gains)
    if ways <= PERMUTATIONS:
        return count_extreme((np.arange(ways)[:, None] >> np.arange(len(gains))) & 1) / ways
    random = np.random.default_rng(seed)
    batch = max(_CELLS // len(gains), 1)
    extreme = 0
    for done in range(0, PERMUTATIONS, batch):
        extreme += count_extreme(random.integers(2, size=(min(batch, PERMUTATIONS - done), len(gains)), dtype=bool))
    return (extreme + 1) / (PERMUTATIONS + 1)  # the observed way counts too, so that p is never 0


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrects for testing several things at once. Holm, Scandinavian Journal of Statistics 6, 1979."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]


def format_p(p: float) -> str:
    """Three decimals, but never `0.000`, which would claim certainty."""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def p_statement(p: float) -> str:
    """`p = 0.012` or `p < 0.001`, for use in a sentence."""
    return f"p = {format_p(p)}".replace("= <", "< ")
