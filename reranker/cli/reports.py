"""What `eval`, `tune` and `overlap` print."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from reranker.cli.terminal import counted, plain, print_json, print_table, say
from reranker.errors import some

if TYPE_CHECKING:
    from reranker.evaluation.comparison import Comparison, Row, Test
    from reranker.evaluation.measures import Evaluation
    from reranker.evaluation.overlap import Overlap
    from reranker.evaluation.tuning_result import Tuning

Style = Literal["text", "markdown", "latex", "csv", "json"]
_PAIRS_SHOWN = 15


def warn_of_missing_queries(scored: Mapping[str, "Evaluation"]) -> None:
    for name, evaluation in scored.items():
        if missing := evaluation.missing:
            say(f"warning: {name} lacks {counted(len(missing), 'judged query')}, scored as zero: {some(missing, 50)}")


def print_scores(
    scored: Mapping[str, "Evaluation"],
    style: Style,
    *,
    per_query: bool = False,
    seconds: Mapping[str, float] | None = None,
    test: "Test" = "t",
    seed: int = 0,
) -> None:
    """Prints the scores of some runs, each compared with the first.

    Args:
        scored: Each run's scores, by name.
        style: The format. JSON has only the scores.
        per_query: Print each query's scores in place of the comparison.
        seconds: The time per query of any of the runs.
        test: The test of significance.
        seed: Of the randomization test.
    """
    from reranker.evaluation.comparison import against_first

    if style == "json":
        print_json({name: own.per_query if per_query else own.overall for name, own in scored.items()})
    elif per_query:
        _print_per_query(scored, style)
    else:
        _print_comparison(against_first(scored, seconds=seconds, test=test, seed=seed), style)


def _print_per_query(scored: Mapping[str, "Evaluation"], style: Style) -> None:
    from reranker.evaluation.tables import csv_table, latex_table

    measures = list(next(iter(scored.values())).overall)
    header = ["run", "query", *measures]
    lines: list[tuple[str, str, Sequence[float]]] = []
    for name, own in scored.items():
        for query in own.per_query[measures[0]]:
            lines.append((name, query, [own.per_query[measure][query] for measure in measures]))
        lines.append((name, "all", list(own.overall.values())))
    if style == "csv":
        print(csv_table(header, ([name, query, *values] for name, query, values in lines)), end="")
        return
    rows = [[name, query, *(f"{value:.4f}" for value in values)] for name, query, values in lines]
    if style == "latex":
        print(latex_table(header, rows, text_columns=2), end="")
    else:
        print_table(header, rows, markdown=style == "markdown")


def _print_comparison(comparison: "Comparison", style: Style) -> None:
    if style in ("csv", "latex"):
        print(comparison.to_csv() if style == "csv" else comparison.to_latex(), end="")
        return
    markdown = style == "markdown"
    print_table(*comparison.summary(), markdown=markdown)
    compared = [row for row in comparison if row.p is not None]
    if compared:
        print()
        header = ["against the first run", "measure", "difference", "95% interval", "W/T/L", "raw p", "p"]
        print_table(header, map(_statistics, compared), markdown=markdown)
        print("\nW/T/L: queries won, tied and lost.")
        print(f"p: {comparison.test_name}, with Holm's correction over the table. A * marks p < 0.05.")


def _statistics(row: "Row") -> list[str]:
    interval = "" if row.low is None else f"{row.low:+.4f}, {row.high:+.4f}"
    outcomes = f"{row.wins}/{row.ties}/{row.losses}"
    return [row.run, row.measure, f"{row.difference:+.4f}", interval, outcomes, _p(row.raw_p), _p(row.p)]


def _p(p: float | None) -> str:
    from reranker.evaluation.significance import format_p

    return "" if p is None else format_p(p)


def print_tuning(tuning: "Tuning", as_json: bool) -> None:
    config = tuning.config
    if as_json:
        figures = {name: value for name, value in vars(tuning).items() if name != "config"}
        print_json(figures | {"method": config.method, "weights": config.weights, "depth": config.depth})
        return
    rows = [[row.setting, f"{row.value:.4f}", _p(row.p), "chosen" if row.chosen else ""] for row in tuning.rows]
    print_table([f"cross-validated over {tuning.queries} queries", tuning.measure, "p", "config"], rows)
    print("\np: paired t-test against the first row.")
    print(plain(tuning.verdict))
    if tuning.served:
        scores = "; ".join(f"{name} {value:.4f}" for name, value in tuning.served.items())
        print(f"Searched with this config, on the queries that it learned from: {scores}.")
    if config.depth:
        print(f"The depth is {config.depth}.")


def print_overlap(overlap: "Overlap", has_grades: bool) -> None:
    total = sum(level.results for level in overlap.levels)
    header = ["engines", "results", "share"]
    rows = [[str(level.engines), f"{level.results:,}", f"{level.results / total:.1%}"] for level in overlap.levels]
    if has_grades:
        header += ["judged", "relevant"]
        for level, row in zip(overlap.levels, rows, strict=True):
            row += [f"{level.judged:,}", f"{level.relevant / level.judged:.1%}" if level.judged else ""]
    print_table(header, rows)
    print(f"\n{counted(total, 'result')}, {counted(overlap.merges, 'merge')}. The engines that agree most:\n")
    pairs = [(*pair.engines, f"{pair.shared:,}", f"{pair.jaccard:.1%}") for pair in overlap.pairs[:_PAIRS_SHOWN]]
    print_table(["engine", "engine", "shared", "Jaccard"], pairs)
