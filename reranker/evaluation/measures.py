"""Scoring a run. ir_measures computes most measures, with trec_eval inside."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, count
from typing import Any, Self

from reranker.errors import InputError, needs_extra
from reranker.evaluation.judgments import Classes, Grades, Lists, Order, Qrels, QrelsLike, RunLike, as_lists, comparable
from reranker.evaluation.measure_names import OwnMeasure, parse_measures
from reranker.evaluation.tables import data_frame

with needs_extra("eval"):
    import ir_measures
    from ir_measures import Measure

DEFAULT_MEASURES = ("nDCG@20", "AP", "P@10")
PerQuery = dict[str, dict[str, float]]  # by measure, then query
_SEE_ONLY_RELEVANT = {"AP", "nDCG", "P", "R", "RR", "Rprec", "Success"}  # only the ranks of relevant documents count
_BATCH = 50  # queries whose lists fit in the processor's cache


@dataclass(frozen=True)
class Evaluation:
    """One run's scores. `evaluation["AP"]` is short for `evaluation.overall["AP"]`."""

    overall: dict[str, float]
    per_query: PerQuery
    missing: list[str]  # judged queries for which the run has no result. They score zero.

    def __getitem__(self, measure: str) -> float:
        return self.overall[measure]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each judged query: its `query_id`, and a column for each measure."""
        queries = next(iter(self.per_query.values()))
        return data_frame(
            {"query_id": query} | {measure: scores[query] for measure, scores in self.per_query.items()}
            for query in queries
        )


def evaluate(
    qrels: QrelsLike,
    run: RunLike,
    measures: str | Sequence[str] = DEFAULT_MEASURES,
    *,
    duplicates: Classes | None = None,
    duplicate_order: Order = "run",
) -> Evaluation:
    """Scores a run on every judged query.

    Args:
        qrels: A path, a data frame, or a dict from each query to `{document: grade}`.
        run: A path, a data frame, or a dict from each query to `{document: score}`, a ranked list or search results.
        measures: One name or several, as ir_measures (`nDCG@10`) or trec_eval (`ndcg_cut.10`) writes them.
        duplicates: Classes of ids that are the same page, or a file of them. One of each class keeps its grade.
        duplicate_order: Which one keeps it: the first in the "run", or the first in the "qrels".
    """
    evaluator = Evaluator(Qrels(qrels, duplicates, duplicate_order), measures)
    return evaluator.evaluate(as_lists(run, evaluator.qrels))


class Evaluator:
    """Scores any number of runs on the same judgments and measures."""

    def __init__(self, qrels: Qrels, measures: str | Sequence[str]) -> None:
        self.qrels = qrels
        names = [measures] if isinstance(measures, str | Measure) else measures
        parsed = parse_measures(map(str, names), qrels.grades)
        if not parsed:
            raise InputError("`measures` is empty: name one, such as nDCG@10")
        self.names = list(parsed)
        self._own = {name: measure for name, measure in parsed.items() if isinstance(measure, OwnMeasure)}
        self._theirs = {name: measure for name, measure in parsed.items() if isinstance(measure, Measure)}
        self._sees_only_relevant = all(
            measure.NAME in _SEE_ONLY_RELEVANT and not _needs_own_call(measure) for measure in self._theirs.values()
        )
        self._relevant: Grades = {}  # kept, as tuning scores each query hundreds of times
        self.deepest_cutoff = max(map(_cutoff, parsed.values()))  # 0 if no measure has one
        self._own_depth, self._their_depth = _depth(self._own.values()), _depth(self._theirs.values())
        self.depth = None if qrels.depend_on_run else _depth(parsed.values())

    def cut_at(self, length: int) -> Self:
        """The same, for only the first `length` results of each list."""
        other = copy(self)
        other.depth = min(self.depth or length, length)
        return other

    def evaluate(self, run: Lists, name: str = "the run") -> Evaluation:
        """Scores `run` on every judged query. `name` is what a message calls it."""
        self.qrels.check(self._by_judged_name(run), name)
        return self.of_queries(run, self.qrels.grades)

    def of_queries(self, run: Lists, queries: Iterable[str]) -> Evaluation:
        """Scores `run` on some of the judged queries, with no check that its ids meet those of the judgments."""
        run, queries = self._by_judged_name(run), list(queries)
        step = _BATCH if self._sees_only_relevant else len(queries)
        per_query: PerQuery = {measure: {} for measure in self.names}
        for start in range(0, len(queries), step):
            for measure, scores in self.score(run, queries[start : start + step]).items():
                per_query[measure] |= scores
        overall = {}
        for measure, scores in per_query.items():
            is_count = measure in self._theirs and str(self._theirs[measure]).startswith("Num")
            overall[measure] = sum(scores.values()) / (1 if is_count else len(scores))
        return Evaluation(overall, per_query, missing=[query for query in queries if not len(run.get(query, ()))])

    def score(self, run: Lists, queries: Iterable[str]) -> PerQuery:
        """Each measure on each of these judged queries, with no check of the run."""
        # Providers break ties in different ways, and gdeval wants numbers as query ids: give them places and numbers.
        ids = {str(number): query for number, query in enumerate(queries, 1)}
        scores = {name: dict.fromkeys(ids.values(), 0.0) for name in self.names}
        grades: Grades = {}
        ranked: dict[str, dict[str, float]] = {}
        for number, query in ids.items():
            docs = comparable(run.get(query, [])[: self.depth])
            grades[number] = self._grades(query, docs)
            if docs and self._theirs:
                ranked[number] = self._for_trec_eval(docs[: self._their_depth], grades[number])
            if docs and self._own:
                for name, value in self._own_scores(docs[: self._own_depth], grades[number]):
                    scores[name][query] = value
        for name, number, value in self._their_scores(ids, grades, ranked):
            scores[name][ids[number]] = value
        return scores

    def _by_judged_name(self, run: Lists) -> Lists:
        return {self.qrels.name(query): docs for query, docs in run.items()}

    def _grades(self, query: str, docs: Sequence[str]) -> dict[str, int]:
        grades = self.qrels.grades_for(query, docs)
        if not self._sees_only_relevant:
            return grades
        if grades is not self.qrels.grades[query]:  # duplicates have changed them for this list
            return _relevant(grades)
        if query not in self._relevant:
            self._relevant[query] = _relevant(grades)
        return self._relevant[query]

    def _own_scores(self, docs: Sequence[str], grades: dict[str, int]) -> Iterator[tuple[str, float]]:
        places = _places(docs, grades)
        for name, measure in self._own.items():
            hits = [False] * len(docs)
            for doc, at in places.items():
                hits[at] = grades[doc] >= measure.level
            yield name, measure.formula(hits, sum(grade >= measure.level for grade in grades.values()))

    def _for_trec_eval(self, docs: Sequence[str], grades: dict[str, int]) -> dict[str, float]:
        """Only a judged document's first copy needs its own name. Stand-ins are much faster to build and to sort."""
        places = _places(docs, grades)
        length = len(docs)
        if self._sees_only_relevant:  # up to the last one, rounded up so that lists can share their stand-ins
            length = max(places.values(), default=0) // 64 * 64 + 64
        names, stand_ins = _stand_ins(length)
        run = stand_ins.copy()
        for doc, at in places.items():
            run[doc] = run.pop(names[at])
        return run

    def _their_scores(
        self, ids: dict[str, str], grades: Grades, ranked: dict[str, dict[str, float]]
    ) -> Iterator[tuple[str, str, float]]:
        """A measure's name, a query's number, and its score."""
        for measures, judgments in self._calls(ids, grades):
            spellings: dict[Measure, list[str]] = {}
            for name, measure in measures.items():
                spellings.setdefault(measure, []).append(name)
            for number, measure, value in ir_measures.iter_calc(list(spellings), judgments, ranked):
                if measure.NAME == "NumRel":  # ir_measures gives 0 for a query that the run lacks
                    value = sum(grade > 0 for grade in grades[number].values())
                for name in spellings[measure]:
                    yield name, number, float(value)

    def _calls(self, ids: dict[str, str], grades: Grades) -> Iterator[tuple[dict[str, Measure], Any]]:
        """The measures that can be computed together, and the judgments in the form that they need."""
        together = {}
        for name, measure in self._theirs.items():
            if ir_measures.pyndeval.supports(measure):
                yield {name: measure}, self._by_subtopic(ids, grades)
            elif _needs_own_call(measure):
                yield {name: measure}, grades
            else:
                together[name] = measure
        if together:
            yield together, grades

    def _by_subtopic(self, ids: dict[str, str], grades: Grades) -> list[ir_measures.Qrel]:
        numbers = {query: number for number, query in ids.items()}
        return [
            ir_measures.Qrel(numbers[query], doc, min(grade, grades[numbers[query]][doc]), subtopic)
            for query, doc, grade, subtopic in self.qrels.rows()
            if query in numbers
        ]


def _relevant(grades: dict[str, int]) -> dict[str, int]:
    """All of them if none is relevant, as a query with no judgments would get no score."""
    return {doc: grade for doc, grade in grades.items() if grade > 0} or grades


def _needs_own_call(measure: Measure) -> bool:
    """In one call of ir_measures, one measure's `gains` or `judged_only` leaks into others."""
    return "gains" in measure.params or "judged_only" in measure.params


def _cutoff(measure: Measure | OwnMeasure) -> int:
    """How deep the measure looks, or 0 if there is no limit."""
    if isinstance(measure, OwnMeasure):
        return measure.cutoff or 0
    return 0 if measure.params.get("judged_only") else measure.params.get("cutoff", 0)


def _depth(measures: Iterable[Measure | OwnMeasure]) -> int | None:
    """No result below it changes a score. None if any result can."""
    cutoffs = list(map(_cutoff, measures))
    return max(cutoffs, default=0) if all(cutoffs) else None


def _places(docs: Sequence[str], grades: dict[str, int]) -> dict[str, int]:
    """Where each judged document first stands, from 0."""
    judged = list(compress(count(), map(grades.__contains__, docs)))
    return {docs[at]: at for at in reversed(judged)}


@lru_cache(32)
def _stand_ins(length: int) -> tuple[list[str], dict[str, float]]:
    run = {f"\x7f{place:07}": float(-place) for place in range(length)}
    return list(run), run
