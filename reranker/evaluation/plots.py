"""Plots, saved in the format that the file's ending names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reranker.errors import InputError, needs_extra
from reranker.evaluation.overlap import Overlap
from reranker.formats.text import replacing

if TYPE_CHECKING:  # the plot of overlap must work without ir_measures
    from reranker.evaluation.measures import Evaluation

RECALL_LEVELS = {f"IPrec@{level / 10}": level / 10 for level in range(11)}


def recall_precision(path: Path, evaluations: Mapping[str, "Evaluation"]) -> None:
    """A curve for each run. The evaluations must have the measures in `RECALL_LEVELS`."""
    with _axes(path) as (axes,):
        curves = [[evaluation[measure] for measure in RECALL_LEVELS] for evaluation in evaluations.values()]
        lines = [axes.plot(list(RECALL_LEVELS.values()), curve, marker="o")[0] for curve in curves]
        axes.set(xlabel="Recall", ylabel="Interpolated precision", xlim=(0, 1), ylim=(0, None))
        axes.legend(lines, list(evaluations))


def differences(path: Path, evaluations: Mapping[str, "Evaluation"], measure: str) -> None:
    """For each later run, a bar for each query: its score in `measure` minus the first run's."""
    (first, baseline), *others = evaluations.items()
    if not others:
        raise InputError("a plot of differences needs two runs or more: name another")
    with _axes(path, len(others)) as panels:
        for axes, (name, evaluation) in zip(panels, others, strict=True):
            before, after = baseline.per_query[measure], evaluation.per_query[measure]
            gains = sorted(((after[query] - before[query], query) for query in before), reverse=True)
            colours = ["tab:blue" if gain > 0 else "tab:orange" for gain, _ in gains]
            axes.bar(range(len(gains)), [gain for gain, _ in gains], color=colours)
            labels = [query[:20] for _, query in gains] if len(gains) <= 100 else []
            axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=5)
            axes.set(title=f"{name} minus {first}", xlabel="Query", ylabel=f"Difference in {measure}")


def relevance_by_engines(path: Path, overlap: Overlap) -> None:
    """How often a result is relevant, by the number of engines that returned it."""
    levels = [level for level in overlap.levels if level.judged]
    if not levels:
        raise InputError("this plot needs relevance judgments: pass `qrels`")
    with _axes(path) as (axes,):
        bars = axes.bar([str(level.engines) for level in levels], [level.relevant / level.judged for level in levels])
        axes.bar_label(bars, [f"n={level.judged:,}" for level in levels], fontsize=8)
        axes.set(xlabel="Engines that returned the result", ylabel="Share of judged results that are relevant")


@contextmanager
def _axes(path: Path, panels: int = 1) -> Iterator[Any]:
    with needs_extra("plots"):
        import matplotlib
        from matplotlib.figure import Figure
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot tell the format of {path}: end its name in .png, .svg or .pdf")
    with matplotlib.rc_context({"text.parse_math": False}):  # a `$` in a run's name is text
        figure = Figure(figsize=(8, 4 * panels), layout="constrained")
        yield figure.subplots(panels, squeeze=False)[:, 0]
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix.lower()[1:], dpi=150)
