"""Chooses a method and weights from judgments, and measures that whole choice on queries that it did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np

from reranker.config import Config, to_toml
from reranker.errors import InputError
from reranker.evaluation.comparison import paired_test
from reranker.evaluation.judgments import Classes, Order, Qrels, QrelsLike, comparable
from reranker.evaluation.learning import Case, Examples, fit
from reranker.evaluation.measures import Evaluator
from reranker.formats.results import Reading
from reranker.formats.text import PathLike, replacing
from reranker.fusion.methods import METHODS
from reranker.fusion.votes import Floats
from reranker.runset import RunSet

FOLDS = 5
SIGNIFICANT = 0.05
DEEPEST = 10_000  # what a cluster can serve
_PLAIN = (
    "rrf", "rrf(k=20)", "rrf(k=5)", "rrf(k=200)", "rr", "isr", "log_isr", "logn_isr", "borda", "rbc", "rbc(phi=0.8)",
    "rbc(phi=0.98)", "agreement_rrf", "agreement_rrf(k=20)", "combsum", "combmnz", "combsum(norm=zscore)",
    "combsum(norm=sum)",
)  # fmt: skip
_WEIGHTED = ("rrf", "rrf(k=10)", "agreement_rrf", "combsum")

Candidate = tuple[str, bool]  # a method, and whether its weights are learned
Folds = frozenset[int]
_DEFAULT: Candidate = ("rrf", False)
_ALL = frozenset(range(FOLDS))


@dataclass(frozen=True)
class Tuning:
    """Every figure is a mean over queries that had no part in the choice which it measures."""

    measure: str
    queries: int
    tuned: float
    rrf: float
    best_engine: float
    best_engine_name: str
    p: float  # of the paired test of `tuned` against `untuned`
    holds_up: bool  # if not, the config keeps plain RRF
    all_engines: float | None  # what tuning reaches with no `max_engines`
    rrf_of_kept: float | None  # what plain RRF reaches with `max_engines`
    config: Config

    @property
    def untuned(self) -> float:
        """Plain RRF, over as many engines as tuning had."""
        return self.rrf if self.rrf_of_kept is None else self.rrf_of_kept

    def save(self, path: PathLike) -> None:
        note = f"Cross-validated {self.measure}: tuned {self.tuned:.4f}, plain RRF {self.untuned:.4f}, p = {self.p:.2g}"
        notes = [" ".join(note.split()), *([] if self.holds_up else ["No reliable gain, so this keeps plain RRF."])]
        settings = {"version": 1, "method": self.config.method} | msgspec.to_builtins(self.config)
        with replacing(Path(path)) as file:
            file.write(to_toml(settings, notes).encode())


def tune(
    qrels: QrelsLike,
    files: Sequence[PathLike],
    measure: str = "nDCG@20",
    *,
    max_engines: int | None = None,
    duplicates: Classes | None = None,
    duplicate_order: Order = "run",
    config: Config | None = None,
    reading: Reading | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Tuning:
    """`files` are runs or result files. `config` gives the depth and identity rules, and engines to leave out."""
    if max_engines is not None and max_engines < 1:
        raise InputError("max_engines must be 1 or more")
    config, batch = config or Config(), RunSet(files, reading)
    judge = Evaluator(Qrels(qrels, duplicates, duplicate_order), measure)
    longest = max(len(docs) for run in batch.runs().values() for docs in run.values())
    left_out = {name: 0.0 for name, weight in config.all_weights().items() if not weight}
    engines = [name for name in batch.engines if name not in left_out]
    config = config.overridden(
        depth=config.depth or min(longest, DEEPEST), weights=left_out | dict.fromkeys(engines, 1)
    )
    cases = _cases(batch, config, engines, judge)

    whole = _Search(cases, len(engines), judge, len(engines), progress)
    is_limited = max_engines is not None and max_engines < len(engines)
    search = _Search(cases, len(engines), judge, max_engines or 0, progress) if is_limited else whole
    tuned, plain = search.cross_validated(), whole.held_out(_DEFAULT, _ALL)
    # With fewer engines, the untuned default is plain RRF over those that are kept.
    untuned = search.held_out(_DEFAULT, _ALL)
    p = paired_test(tuned - untuned)
    holds_up = bool(tuned.mean() > untuned.mean() and p < SIGNIFICANT)
    method, is_weighted = search.best(_ALL) if holds_up else _DEFAULT
    weights = dict(zip(engines, search.weights((method, is_weighted), _ALL).tolist(), strict=True)) | left_out
    if not is_weighted:
        weights = {name: w for name, w in weights.items() if w != 1 or name in config.engines}
    single, best_single = whole.best_single()
    return Tuning(
        measure,
        len(cases),
        float(tuned.mean()),
        float(plain.mean()),
        float(single.mean()),
        engines[best_single],
        p,
        holds_up,
        float(whole.cross_validated().mean()) if is_limited else None,
        float(untuned.mean()) if is_limited else None,
        config.overridden(method=method, weights=weights),
    )


def _cases(batch: RunSet, config: Config, engines: list[str], judge: Evaluator) -> list[Case]:
    numbers, cases = {name: number for number, name in enumerate(engines)}, []
    for query, table in batch.tables(config):
        if grades := judge.qrels.of(query):
            ids = comparable(table.doc_ids(np.arange(len(table.keys))))
            present = np.array([numbers[name] for name in table.votes.engines], np.int64)
            by_row = np.array([grades.get(id_, 0.0) for id_ in ids])
            cases.append(Case(judge.qrels.name(query.key), table.votes, present, ids, by_row))
    judge.evaluate({case.query: case.ids for case in cases}, "the input")  # refuses one that the qrels do not fit
    if len(cases) < FOLDS:
        raise InputError(f"tuning needs {FOLDS} judged queries or more, and there are {len(cases)}: judge more")
    return sorted(cases, key=lambda case: sha256(case.query.encode()).digest())  # ids often run in order of topic


class _Search:
    """Nested cross-validation. Case i is in fold i mod 5. Learning and choosing see only the folds they are given."""

    def __init__(self, cases: list[Case], engines: int, judge: Evaluator, keep: int, progress: Callable[[int], None]):
        self._cases, self._engines, self._judge, self._keep, self._progress = cases, engines, judge, keep, progress
        self._fold = np.arange(len(cases)) % FOLDS
        scored = all(c.votes.row_score is not None and np.isfinite(c.votes.row_score).all() for c in cases)
        every = [*((method, False) for method in _PLAIN), *((method, True) for method in _WEIGHTED)]
        self._candidates = [candidate for candidate in every if scored or not candidate[0].startswith("comb")]
        self._kept, self._restricted = cache(self._choose_engines), cache(self._restrict)
        self._examples, self._fitted = cache(self._make_examples), cache(self._fit)
        self._scores = cache(self._score)

    def cross_validated(self) -> Floats:
        scores = np.zeros(len(self._cases))
        for fold in _ALL:
            rest = _ALL - {fold}
            scores[self._fold == fold] = self._on_fold(self.best(rest), rest, fold)
        return scores

    def best(self, folds: Folds) -> Candidate:
        return max(self._candidates, key=lambda candidate: self.held_out(candidate, folds).sum())

    def held_out(self, candidate: Candidate, folds: Folds) -> Floats:
        """Each of these folds' cases, under weights learned from the others."""
        scores = np.zeros(len(self._cases))
        for fold in folds:
            scores[self._fold == fold] = self._on_fold(candidate, folds - {fold}, fold)
        return scores

    def weights(self, candidate: Candidate, folds: Folds) -> Floats:
        method, is_weighted = candidate
        kept = self._kept(folds)
        weights: Floats = np.where(kept, self._fitted(method, kept, folds)[0] if is_weighted else 1, 0.0)
        return weights

    def best_single(self) -> tuple[Floats, int]:
        """Each case under the engine that is best on the other folds; and the engine that is best on all."""
        table = np.zeros((self._engines, len(self._cases)))
        for engine in range(self._engines):
            alone = [case.only(np.arange(self._engines) == engine) for case in self._cases]
            table[engine] = self._measure(alone, "rrf", np.ones(self._engines))
        chosen = np.array([table[:, self._fold != fold].sum(axis=1).argmax() for fold in range(FOLDS)])
        return table[chosen[self._fold], np.arange(len(self._cases))], int(table.sum(axis=1).argmax())

    def _on_fold(self, candidate: Candidate, learned_from: Folds, fold: int) -> Floats:
        return self._scores(candidate[0], tuple(self.weights(candidate, learned_from).tolist()), fold)

    def _score(self, method: str, weights: tuple[float, ...], fold: int) -> Floats:
        self._progress(1)
        return self._measure(self._restricted(tuple(map(bool, weights)))[fold::FOLDS], method, np.array(weights))

    def _measure(self, cases: list[Case], method: str, weights: Floats) -> Floats:
        formula = METHODS.parse(method)
        run = {case.query: case.ranked(formula, weights, self._judge.depth) for case in cases}
        return np.array(list(self._judge.score(run, run)[self._judge.names[0]].values()))

    def _choose_engines(self, folds: Folds) -> tuple[bool, ...]:
        """Drops the engines of least merit a few at a time, so that one of two alike can take the other's part."""
        kept = np.ones(self._engines, bool)
        while (count := int(kept.sum())) > self._keep:
            columns, examples = np.flatnonzero(kept), self._examples("rrf", (True,) * self._engines)
            merit = fit([(examples[at][0][:, columns], examples[at][1]) for at in self._members(folds)])[1]
            kept[columns[np.argsort(merit, kind="stable")[: count - max(count // 2, self._keep)]]] = False
        return tuple(kept.tolist())

    def _restrict(self, kept: tuple[bool, ...]) -> list[Case]:
        return [case.only(kept) for case in self._cases]

    def _make_examples(self, method: str, kept: tuple[bool, ...]) -> list[Examples]:
        return [case.examples(METHODS.parse(method), self._engines) for case in self._restricted(kept)]

    def _fit(self, method: str, kept: tuple[bool, ...], folds: Folds) -> tuple[Floats, Floats]:
        return fit([self._examples(method, kept)[at] for at in self._members(folds)])

    def _members(self, folds: Folds) -> list[int]:
        return [at for at in range(len(self._cases)) if at % FOLDS in folds]
