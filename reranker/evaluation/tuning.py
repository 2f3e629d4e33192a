"""Chooses a method and weights from judgments, and measures that whole choice on queries that it did not see."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from reranker.config import Config
from reranker.errors import InputError, some
from reranker.evaluation.cases import judged_cases
from reranker.evaluation.judgments import Classes, Order, Qrels, QrelsLike
from reranker.evaluation.measures import Evaluator
from reranker.evaluation.selection import ALL_FOLDS, FOLDS, Candidate, Selection, Weighting
from reranker.evaluation.significance import SIGNIFICANT, TIE, paired_test
from reranker.evaluation.tuning_result import Choice, Tuning, TuningRow
from reranker.formats.pages import Query
from reranker.formats.results import Reading
from reranker.formats.sources import Runs
from reranker.fusion.lists import Table
from reranker.fusion.votes import Floats
from reranker.runset import RunSet

DEEPEST = 10_000  # what a cluster can serve
_ENOUGH_TO_BEAT_CHANCE = 20  # queries. With fewer, even a good ranking may not be significantly better than chance.


def tune(
    qrels: QrelsLike,
    files: Runs,
    measure: str = "nDCG@20",
    *,
    max_engines: int | None = None,
    duplicates: Classes | None = None,
    duplicate_order: Order = "run",
    config: Config | None = None,
    reading: Reading | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Tuning:
    """Chooses a fusion method and weights, or one engine alone, by cross-validation.

    Args:
        qrels: A path, a data frame, or a dict from each query to `{document: grade}`.
        files: A list of runs, or a dict from each engine's name to its run. A run is a path, a data frame or a dict.
        measure: The one to raise.
        max_engines: Keep only this many engines. The others get weight 0.
        duplicates: Classes of ids that are the same page, or a file of them. One of each class keeps its grade.
        duplicate_order: Which one keeps it: the first in the "run", or the first in the "qrels".
        config: Gives the depth and the identity rules. Its engines of weight 0 are left out.
        reading: How to read result files.
        progress: Is called with the number of steps done since the last call.
    """
    config = config or Config()
    evaluator = Evaluator(Qrels(qrels, duplicates, duplicate_order, reading.topics if reading else None), measure)
    runs = RunSet(files, reading)
    longest = max((len(docs) for run in evaluator.qrels.lists_of(runs).values() for docs in run.values()), default=0)
    if not longest:
        raise InputError("the runs have no results: give runs that have some")
    weights = dict.fromkeys(runs.engines, 1.0) | _left_out(config)
    config = config.overridden(depth=config.depth or min(longest, DEEPEST), weights=weights)
    return tune_tables(runs.tables(config), runs.engines, evaluator, config, max_engines=max_engines, progress=progress)


def tune_tables(
    tables: Iterable[tuple[Query, Table]],
    engines: Sequence[str],
    evaluator: Evaluator,
    config: Config,
    *,
    merged: Iterable[tuple[Query, Table]] | None = None,
    max_engines: int | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Tuning:
    """What `tune` does, for results from anywhere: files or live engines.

    Args:
        tables: Each query's results. They are read once, and the weights in their votes are ignored.
        engines: The names of all engines that were asked, including those that found nothing.
        evaluator: Has the judgments, and the one measure to raise.
        config: The settings that gave the tables. The outcome is this with a new method and weights.
        merged: The same queries' results for `auto`, if engines score differently when they are searched together.
        max_engines: As in `tune`.
        progress: As in `tune`.
    """
    if max_engines is not None and max_engines < 1:
        raise InputError(f"`max_engines` is {max_engines}: use 1 or more")
    if len(evaluator.names) > 1:
        raise InputError(f"`measure` names several measures ({some(evaluator.names, 3)}): choose one")
    left_out = _left_out(config)
    engines = sorted(set(engines) - left_out.keys())
    cases = judged_cases(tables, engines, evaluator)
    if len(cases) < FOLDS:
        raise InputError(f"tuning needs {FOLDS} judged queries or more, and there are {len(cases)}: judge more")
    if merged is not None:
        pairs = zip(cases, judged_cases(merged, engines, evaluator), strict=True)
        cases = [replace(case, merged=together) for case, together in pairs]

    whole = selection = Selection(cases, evaluator, engines=len(engines), keep=len(engines), progress=progress)
    limit = ""
    if max_engines and max_engines < len(engines):
        selection = Selection(cases, evaluator, engines=len(engines), keep=max_engines, progress=progress)
        limit = f", {max_engines} of {len(engines)} engines"
    best_engine = engines[selection.weights(selection.best_engine, ALL_FOLDS).argmax()]
    options = _options(selection, best_engine, limit)
    choice, beats_chance = _choose(options, selection)

    untuned = options["untuned"]
    rows = {name: option.row(untuned, chosen=name == choice) for name, option in options.items()}
    rrf = float(whole.held_out(Candidate("rrf")).mean())
    tuned_of_all = None
    references = []
    if limit:
        tuned_of_all = float(whole.cross_validated().mean())
        references = [TuningRow("plain RRF, all engines", rrf), TuningRow("tuned, all engines", tuned_of_all)]

    candidate = options[choice].candidate
    learned = dict(zip(engines, selection.weights(candidate, ALL_FOLDS).tolist(), strict=True))
    p = rows[choice].p
    return Tuning(
        measure=evaluator.names[0],
        queries=len(cases),
        tuned=rows["tuned"].value,
        rrf=rrf,
        best_engine=rows["engine"].value,
        best_engine_name=best_engine,
        p=paired_test(options["tuned"].scores - untuned.scores),
        holds_up=p is not None and p < SIGNIFICANT,
        all_engines=tuned_of_all,
        rrf_of_kept=rows.get("rrf", rows["untuned"]).value if limit else None,
        config=config.overridden(method=candidate.method, weights=_worth_writing(learned, config) | left_out),
        untuned=rows["untuned"].value,
        choice=choice,
        description=_describe(candidate, best_engine),
        beats_chance=beats_chance,
        rows=[*rows.values(), *references],
        fitted=selection.fitted(candidate),
    )


@dataclass(frozen=True)
class _Option:
    """Something that the config may get, and its held-out score on each query."""

    setting: str
    candidate: Candidate
    scores: Floats

    def row(self, untuned: "_Option", chosen: bool) -> TuningRow:
        row = TuningRow(self.setting, float(self.scores.mean()), chosen=chosen)
        return row if self is untuned else replace(row, p=paired_test(self.scores - untuned.scores))


def _options(selection: Selection, best_engine: str, limit: str) -> dict[Choice, _Option]:
    """From the simplest. `limit` says how many engines are kept, if not all."""

    def fixed(setting: str, candidate: Candidate) -> _Option:
        return _Option(setting, candidate, selection.held_out(candidate))

    rrf = fixed(f"plain RRF{limit}", Candidate("rrf"))
    options: dict[Choice, _Option] = {"untuned": rrf}
    if selection.untuned != rrf.candidate:
        options = {"untuned": fixed(f"plain {selection.untuned.method}{limit}", selection.untuned), "rrf": rrf}
    options["engine"] = fixed(f"best single engine ({best_engine})", selection.best_engine)
    options["tuned"] = _Option(f"tuned{limit}", selection.best(), selection.cross_validated())
    return options


def _choose(options: dict[Choice, _Option], selection: Selection) -> tuple[Choice, bool]:
    """The best option, or the simplest of equal ones; and whether it beats a random order."""
    highest = max(option.scores.mean() for option in options.values())
    choice = next(name for name, option in options.items() if option.scores.mean() >= highest - TIE)
    top = options[choice]
    over_chance = top.scores - selection.by_chance()
    is_noise = over_chance.mean() <= 0 or paired_test(over_chance) >= SIGNIFICANT
    is_gain = paired_test(top.scores - options["untuned"].scores) < SIGNIFICANT
    if is_noise and not is_gain and len(over_chance) >= _ENOUGH_TO_BEAT_CHANCE:
        return "untuned", False
    return choice, True


def _describe(candidate: Candidate, best_engine: str) -> str:
    if candidate.weighting is Weighting.BEST_ENGINE:
        return f"{best_engine} alone"
    if candidate.weighting is Weighting.EQUAL:
        return candidate.method
    return f"{candidate.method} with learned weights"


def _left_out(config: Config) -> dict[str, float]:
    return {name: 0.0 for name, weight in config.all_weights().items() if not weight}


def _worth_writing(weights: dict[str, float], config: Config) -> dict[str, float]:
    """Weight 1 is the default. It is written only beside learned weights, or where the engine has other settings."""
    if set(weights.values()) - {0, 1}:
        return weights
    return {name: weight for name, weight in weights.items() if weight != 1 or name in config.engines}
