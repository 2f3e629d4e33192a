"""Runs against a baseline: wins, ties, losses, and whether a difference is more than chance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reranker.evaluation.judgments import Classes, Order, Qrels, QrelsLike, RunLike, as_lists
from reranker.evaluation.measures import DEFAULT_MEASURES, Evaluation, Evaluator
from reranker.formats.text import PathLike
from reranker.fusion.votes import Floats
from reranker.runset import RunSet

_TIE = 1e-9


@dataclass(frozen=True)
class Row:
    """One run on one measure. The baseline's own rows have only a value."""

    run: str
    measure: str
    value: float
    wins: int | None = None
    ties: int | None = None
    losses: int | None = None
    p: float | None = None  # of a two-sided paired t-test, with Holm's correction over the whole table


def compare(
    qrels: QrelsLike,
    runs: Mapping[str, RunLike] | Sequence[PathLike],
    measures: str | Sequence[str] = DEFAULT_MEASURES,
    *,
    duplicates: Classes | None = None,
    duplicate_order: Order = "run",
) -> list[Row]:
    """Scores the runs, and compares each with the first."""
    judge = Evaluator(Qrels(qrels, duplicates, duplicate_order), measures)
    if isinstance(runs, list | tuple) and any(isinstance(run, Mapping) for run in runs):
        runs = {f"run {number}": run for number, run in enumerate(runs, 1)}
    lists = {name: as_lists(run) for name, run in runs.items()} if isinstance(runs, Mapping) else RunSet(runs).runs()
    return against_first({name: judge.evaluate(run, name) for name, run in lists.items()})


def against_first(evaluations: Mapping[str, Evaluation]) -> list[Row]:
    (first, baseline), *others = evaluations.items()
    gains = {
        (name, measure): np.array([value - baseline.per_query[measure][query] for query, value in values.items()])
        for name, evaluation in others
        for measure, values in evaluation.per_query.items()
    }
    rows = [Row(first, measure, value) for measure, value in baseline.overall.items()]
    for ((name, measure), gain), p in zip(gains.items(), holm(list(map(paired_test, gains.values()))), strict=True):
        wins, losses = int((gain > _TIE).sum()), int((gain < -_TIE).sum())
        rows.append(Row(name, measure, evaluations[name][measure], wins, len(gain) - wins - losses, losses, p))
    return rows


def paired_test(gains: Floats) -> float:
    """The p-value of Student's two-sided t-test on the differences per query."""
    from scipy.special import stdtr  # scipy.stats takes half a second to import

    if len(gains) < 2 or not (np.abs(gains) > _TIE).any():
        return 1.0
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return float(2 * stdtr(len(gains) - 1, -abs(gains.mean()) / error)) if error else 0.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm, Scandinavian Journal of Statistics 6, 1979."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]
