"""Runs against a baseline: wins, ties, losses, and whether a difference is more than chance."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from reranker.errors import InputError, unknown
from reranker.evaluation import significance
from reranker.evaluation.judgments import Classes, Lists, Order, Qrels, QrelsLike, RunLike, as_lists
from reranker.evaluation.measures import DEFAULT_MEASURES, Evaluation, Evaluator
from reranker.evaluation.significance import SIGNIFICANT, TIE
from reranker.evaluation.tables import Latex, csv_table, data_frame, latex_table
from reranker.formats.sources import Runs
from reranker.fusion.votes import Floats
from reranker.runset import RunSet

Test = Literal["t", "randomization", "randomisation"]
_TEST_NAMES = {
    "t": "paired t-test",
    "randomization": "paired randomization test",
    "randomisation": "paired randomization test",
}
_TIME = "ms per query"
_STATISTICS = ("best", "significant", "difference", "low", "high", "wins", "ties", "losses", "raw_p", "p")


@dataclass(frozen=True)
class Row:
    """One run on one measure. The baseline's own rows have None for all that compares."""

    run: str
    measure: str
    value: float
    wins: int | None = None
    ties: int | None = None
    losses: int | None = None
    p: float | None = None  # two-sided, with Holm's correction over the whole table
    raw_p: float | None = None  # without that correction
    difference: float | None = None  # the mean over queries of this run's score minus the baseline's
    low: float | None = None  # the 95% confidence interval of the difference, without correction
    high: float | None = None
    best: bool = False  # whether no run has a higher value
    significant: bool = False  # whether p < 0.05


class Comparison(list[Row]):
    """A list with a row for each run and measure. The baseline's rows come first.

    Args:
        rows: By run, then measure.
        test: The test that gave the p-values.
        seconds: The time per query of the runs that were timed.
    """

    def __init__(self, rows: Iterable[Row] = (), test: Test = "t", seconds: Mapping[str, float] | None = None) -> None:
        super().__init__(rows)
        self.test_name = _TEST_NAMES[test]
        self.seconds = dict(seconds or {})

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(row.measure for row in self))

    def by_run(self) -> dict[str, list[Row]]:
        runs: dict[str, list[Row]] = {}
        for row in self:
            runs.setdefault(row.run, []).append(row)
        return runs

    def summary(self, latex: bool = False) -> tuple[list[str], list[list[str]]]:
        """The header and rows of a table with a row for each run and a column for each measure.

        A significant difference has a mark. With `latex`, the best value is also bold.
        """
        runs = self.by_run()

        def cell(row: Row) -> str:
            value = f"{row.value:.4f}"
            if not latex:
                return f"{value}*" if row.significant else value
            if row.best and len(runs) > 1:
                value = rf"\textbf{{{value}}}"
            return Latex(rf"{value}$^\dagger$" if row.significant else value)

        header = ["run", *self.measures]
        rows = [[name, *map(cell, own)] for name, own in runs.items()]
        if self.seconds:
            header.append(_TIME)
            for name, row in zip(runs, rows, strict=True):
                row.append(f"{1000 * self.seconds[name]:.1f}" if name in self.seconds else "")
        return header, rows

    def to_latex(self) -> str:
        """A `tabular` with the best values in bold, and a dagger on each significant difference from the baseline."""
        table = latex_table(*self.summary(latex=True))
        if len(self.by_run()) < 2:
            return table
        legend = f"Bold: best. Dagger: differs from the first row, p < 0.05 ({self.test_name}, Holm's correction)."
        return f"% {legend}\n{table}"

    def to_csv(self) -> str:
        """A row for each run. Each measure has a column, and then one for each statistic, as in `AP raw_p`."""
        runs = self.by_run()
        statistics = _STATISTICS if len(runs) > 1 else ()
        records = []
        for name, own in runs.items():
            record: dict[str, Any] = {"run": name} | {row.measure: row.value for row in own}
            if self.seconds:
                record[_TIME] = 1000 * self.seconds[name] if name in self.seconds else None
            records.append(record | {f"{row.measure} {key}": getattr(row, key) for row in own for key in statistics})
        return csv_table(list(records[0]), (list(record.values()) for record in records))

    def to_frame(self) -> Any:
        """A pandas frame of the rows. If runs were timed, it also has `seconds` per query."""
        if self.seconds:
            return data_frame(asdict(row) | {"seconds": self.seconds.get(row.run)} for row in self)
        return data_frame(map(asdict, self))


def compare(
    qrels: QrelsLike,
    runs: Runs,
    measures: str | Sequence[str] = DEFAULT_MEASURES,
    *,
    duplicates: Classes | None = None,
    duplicate_order: Order = "run",
    test: Test = "t",
    seed: int = 0,
) -> Comparison:
    """Scores the runs, and compares each with the first.

    Args:
        qrels: A path, a data frame, or a dict from each query to `{document: grade}`.
        runs: A list of runs, or a dict from a name to each. A run is anything that `evaluate` takes.
        measures: One name or several, as ir_measures (`nDCG@10`) or trec_eval (`ndcg_cut.10`) writes them.
        duplicates: Classes of ids that are the same page, or a file of them. One of each class keeps its grade.
        duplicate_order: Which one keeps it: the first in the "run", or the first in the "qrels".
        test: "t" for Student's paired t-test, or "randomization" for Fisher's test.
        seed: Of the randomization test. The same seed gives the same p-values.
    """
    evaluator = Evaluator(Qrels(qrels, duplicates, duplicate_order), measures)
    lists = _named_lists(runs, evaluator.qrels)
    evaluations = {name: evaluator.evaluate(run, name) for name, run in lists.items()}
    return against_first(evaluations, test=test, seed=seed)


def _named_lists(runs: Any, qrels: Qrels) -> Mapping[str, Lists]:
    if isinstance(runs, list | tuple) and any(isinstance(run, Mapping) for run in runs):
        runs = {f"run {number}": run for number, run in enumerate(runs, 1)}
    if not isinstance(runs, Mapping):
        return qrels.lists_of(RunSet(runs))
    named: Mapping[Any, RunLike] = runs
    return {str(name): as_lists(run, qrels) for name, run in named.items()}


def against_first(
    evaluations: Mapping[str, Evaluation],
    *,
    seconds: Mapping[str, float] | None = None,
    test: Test = "t",
    seed: int = 0,
) -> Comparison:
    """Compares each run with the first.

    Args:
        evaluations: The runs' scores by name, all from one `Evaluator`.
        seconds: The time per query of any of the runs. The tables then have a column for it.
        test: As in `compare`.
        seed: As in `compare`.
    """
    if not evaluations:
        raise InputError("`runs` is empty: give one run or more")
    if test not in _TEST_NAMES:
        raise unknown("test", str(test), ("t", "randomization"))
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"`seed` is {seed!r}: use a whole number, 0 or more")
    (first, baseline), *others = evaluations.items()
    highest = {measure: max(own[measure] for own in evaluations.values()) for measure in baseline.overall}

    def row(name: str, measure: str) -> Row:
        value = evaluations[name][measure]
        return Row(name, measure, value, best=value >= highest[measure] - TIE)

    tested = [
        _tested(row(name, measure), gains_over(baseline, evaluation, measure), test, seed)
        for name, evaluation in others
        for measure in baseline.overall
    ]
    corrected = significance.holm([own.raw_p or 0.0 for own in tested])
    rows = [row(first, measure) for measure in baseline.overall]
    rows += [replace(own, p=p, significant=p < SIGNIFICANT) for own, p in zip(tested, corrected, strict=True)]
    return Comparison(rows, test, seconds)


def gains_over(baseline: Evaluation, other: Evaluation, measure: str) -> Floats:
    """On each judged query, the other run's score minus the baseline's."""
    scores = other.per_query[measure]
    return np.array([scores[query] - score for query, score in baseline.per_query[measure].items()], np.float64)


def _tested(row: Row, gains: Floats, test: Test, seed: int) -> Row:
    wins = int((gains > TIE).sum())
    losses = int((gains < -TIE).sum())
    low, high = significance.confidence_interval(gains)
    return replace(
        row,
        wins=wins,
        ties=len(gains) - wins - losses,
        losses=losses,
        raw_p=significance.paired_test(gains) if test == "t" else significance.randomization_test(gains, seed),
        difference=float(gains.mean()),
        low=low,
        high=high,
    )
