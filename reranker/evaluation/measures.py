"""Scoring a run. ir_measures does the sums, with trec_eval inside; here is only what it lacks or gets wrong."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import compress, count
from typing import Any

import ir_measures
from ir_measures import Measure

from reranker.errors import InputError, some, unknown
from reranker.evaluation.judgments import Classes, Grades, Lists, Order, Qrels, QrelsLike, RunLike, as_lists, comparable

DEFAULT_MEASURES = ("nDCG@20", "AP", "P@10")
Own = Callable[[list[bool], int], float]  # of whether each result is relevant, and how many are in all
PerQuery = dict[str, dict[str, float]]  # by measure, then query
_OWN = re.compile(r"(F1|T11SU)(?:\(rel=([1-9]\d*)\))?(?:@([1-9]\d*))?", re.IGNORECASE)
_BLIND_TO_THE_REST = {"AP", "nDCG", "P", "R", "RR", "Rprec", "Success"}  # only where relevant documents stand counts
_SYNONYMS = {"r-precision": "Rprec", "α-ndcg": "alpha_nDCG", "alpha-ndcg": "alpha_nDCG", "recall": "R"}  # noqa: RUF001


def f1(hits: list[bool], relevant: int, cutoff: int | None) -> float:
    """The harmonic mean of P@k and R@k."""
    return 2 * sum(hits[:cutoff]) / ((cutoff or len(hits)) + relevant or 1)


def t11su(hits: list[bool], relevant: int, cutoff: int | None) -> float:
    """Scaled utility: 2 for a relevant result, -1 for another, floored at -0.5 of the best. TREC 2002 filtering."""
    utility = 3 * sum(hits[:cutoff]) - len(hits[:cutoff])
    return (max(utility / (2 * relevant), -0.5) + 0.5) / 1.5 if relevant else 0.0


def interpolated_precision(hits: list[bool], relevant: int, recall: float) -> float:
    """The best precision at or past a recall. Since version 10, trec_eval rounds that to the nearest document."""
    precisions = [found / rank for found, rank in enumerate(compress(count(1), hits), 1)]
    return max(precisions[max(int(recall * relevant + 0.5), 1) - 1 :], default=0.0)


@dataclass(frozen=True)
class Evaluation:
    overall: dict[str, float]
    per_query: PerQuery
    missing: list[str]  # judged queries that the run lacks. They score zero.

    def __getitem__(self, measure: str) -> float:
        return self.overall[measure]


def evaluate(
    qrels: QrelsLike,
    run: RunLike,
    measures: str | Sequence[str] = DEFAULT_MEASURES,
    *,
    duplicates: Classes | None = None,
    duplicate_order: Order = "run",
) -> Evaluation:
    """Scores a run on every judged query. Each argument is a path or a dict."""
    return Evaluator(Qrels(qrels, duplicates, duplicate_order), measures).evaluate(as_lists(run))


class Evaluator:
    def __init__(self, qrels: Qrels, measures: str | Sequence[str]) -> None:
        self.qrels = qrels
        self.names = list(dict.fromkeys([measures] if isinstance(measures, str) else map(str, measures)))
        self._own: dict[str, tuple[Own, int]] = {}
        self._theirs: dict[str, Measure] = {}
        cutoffs: list[int | None] = []
        for name in self.names:
            if own := _OWN.fullmatch(name.strip()):
                cutoffs.append(int(own[3]) if own[3] else None)
                formula = f1 if own[1].upper() == "F1" else t11su
                self._own[name] = partial(formula, cutoff=cutoffs[-1]), int(own[2] or 1)
            elif (measure := self._parse(name)).NAME == "IPrec" and not measure["judged_only"]:
                self._own[name] = partial(interpolated_precision, recall=measure["recall"]), measure["rel"]
                cutoffs.append(None)
            else:
                self._theirs[name] = measure
                cutoffs.append(None if measure.params.get("judged_only") else measure.params.get("cutoff"))
        self._sees_only_relevant = all(
            measure.NAME in _BLIND_TO_THE_REST and not measure.params.keys() & {"gains", "judged_only"}
            for measure in self._theirs.values()
        )
        self._cutoff = max(filter(None, cutoffs)) if cutoffs and all(cutoffs) else None
        self.depth = None if qrels.depend_on_run else self._cutoff  # no result below it changes a score

    def evaluate(self, run: Lists, name: str = "the run") -> Evaluation:
        grades, run = self.qrels.grades, {self.qrels.name(query): docs for query, docs in run.items()}
        shared = [query for query in grades if len(run.get(query, ()))]
        if not shared:
            seen = f"it has {some(run, 3) or 'none'}; they have {some(grades, 3)}"
            raise InputError(f"{name} has no query in common with the qrels ({seen}): check the query ids")
        if all(grades[query].keys().isdisjoint(comparable(run[query])) for query in shared):
            seen = f"it has {run[shared[0]][0]!r}; they have {next(iter(grades[shared[0]]))!r}"
            raise InputError(f"{name} has no document in common with the qrels ({seen}): check the document ids")
        per_query: PerQuery = {measure: {} for measure in self.names}
        queries, step = list(grades), 50 if self._sees_only_relevant else len(grades)  # 50 fit the processor's cache
        for start in range(0, len(queries), step):
            for measure, values in self.score(run, queries[start : start + step]).items():
                per_query[measure] |= values
        overall = {}
        for measure, values in per_query.items():
            is_count = measure in self._theirs and str(self._theirs[measure]).startswith("Num")
            overall[measure] = sum(values.values()) / (1 if is_count else len(values))
        return Evaluation(overall, per_query, [query for query in grades if not len(run.get(query, ()))])

    def score(self, run: Lists, queries: Iterable[str]) -> PerQuery:
        """Each measure on each of these judged queries."""
        # Providers break ties in different ways, and gdeval wants numbers as query ids: give them places and numbers.
        ids = {str(number): query for number, query in enumerate(queries, 1)}
        grades: Grades = {}
        ranked: dict[str, dict[str, float]] = {}
        scores = {name: dict.fromkeys(ids.values(), 0.0) for name in self.names}
        for number, query in ids.items():
            docs = comparable(run.get(query, [])[: self.depth])
            graded, docs = self.qrels.grades_for(query, docs), docs[: self._cutoff]
            if self._sees_only_relevant:
                graded = {doc: grade for doc, grade in graded.items() if grade > 0} or graded
            places = {docs[at]: at for at in reversed(list(compress(count(), map(graded.__contains__, docs))))}
            grades[number] = graded
            if docs:
                length = max(places.values(), default=0) // 64 * 64 + 64 if self._sees_only_relevant else len(docs)
                ranked[number] = _as_run(places, length)
            for name, (formula, level) in self._own.items() if docs else ():
                hits = [False] * len(docs)
                for doc, at in places.items():
                    hits[at] = graded[doc] >= level
                scores[name][query] = formula(hits, sum(grade >= level for grade in graded.values()))
        for measures, judgments in self._calls(ids, grades):
            spellings = {own: [name for name in measures if measures[name] == own] for own in measures.values()}
            for number, measure, value in ir_measures.iter_calc(list(spellings), judgments, ranked):
                for name in spellings[measure]:
                    scores[name][ids[number]] = float(value)
        for name in (name for name, measure in self._theirs.items() if measure.NAME == "NumRel"):
            scores[name] = {query: sum(grade > 0 for grade in grades[n].values()) for n, query in ids.items()}
        return scores

    def _calls(self, ids: dict[str, str], grades: Grades) -> Iterator[tuple[dict[str, Measure], Any]]:
        """In one call of ir_measures, one measure's `gains` or `judged_only` leaks into others."""
        plain = {}
        for name, measure in self._theirs.items():
            if ir_measures.pyndeval.supports(measure):
                numbers = {query: number for number, query in ids.items()}
                rows = [
                    ir_measures.Qrel(numbers[query], doc, min(grade, grades[numbers[query]][doc]), subtopic)
                    for query, doc, grade, subtopic in self.qrels.rows()
                    if query in numbers
                ]
                yield {name: measure}, rows
            elif measure.params.keys() & {"gains", "judged_only"}:
                yield {name: measure}, grades
            else:
                plain[name] = measure
        if plain:
            yield plain, grades

    def _parse(self, text: str) -> Measure:
        registry = ir_measures.measures.registry
        name = re.split(r"[(@]", text)[0]
        by_case = {known.lower(): known for known in registry} | _SYNONYMS
        if name.strip().lower() not in by_case:
            usual = ["nDCG", "AP", "P", "R", "RR", "Bpref", "Rprec", "Judged", "ERR", "alpha_nDCG", "F1", "T11SU"]
            raise InputError(f"{unknown('measure', name, usual)}, with a cutoff as in nDCG@10")
        try:
            measure: Measure = ir_measures.parse_measure(by_case[name.strip().lower()] + text[len(name) :])
            measure.validate_params()  # type: ignore[no-untyped-call]
            if not all(1 <= measure.params.get(option, 1) <= 10**9 for option in ("cutoff", "rel")):
                raise ValueError("a cutoff or level is not from 1 to a billion")
        except (ValueError, AssertionError, KeyError, TypeError, AttributeError) as error:
            why = " ".join(str(error).split())[:80]
            raise InputError(f"cannot read the measure {text!r} ({why}): write it as in P@10 or AP(rel=2)") from None
        if measure.params.get("dcg") == "exp-log2":  # trec_eval can do this itself, with no Perl and any cutoff
            params = {name: value for name, value in measure.params.items() if name != "dcg"}
            if (top := self._highest_grade()) > 13:
                raise InputError(f"exponential gain takes grades up to 13, and these reach {top}: use plain nDCG")
            measure = ir_measures.nDCG(**params, gains={grade: 2**grade - 1 for grade in range(top + 1)})
        if measure.NAME == "ERR" and (top := self._highest_grade()) > 4:
            raise InputError(f"ERR takes grades up to 4, and these reach {top}: rescale them")
        if ir_measures.pyndeval.supports(measure):
            is_too_deep = "cutoff" in measure.SUPPORTED_PARAMS and measure.params.get("cutoff", 21) > 20
            if is_too_deep or measure.params.get("judged_only"):
                raise InputError(f"{text} is computed by ndeval: give it a cutoff of at most 20, and no judged_only")
        elif not any(p.supports(measure) and p.is_available() for p in _PROVIDERS):
            raise InputError(f"{text} cannot be computed here: check its cutoff and options (ERR also needs Perl)")
        return measure

    def _highest_grade(self) -> int:
        return max(max(graded.values()) for graded in self.qrels.grades.values())


_PROVIDERS = [provider for provider in ir_measures.DefaultPipeline.providers if provider.NAME != "ranx"]


def _as_run(places: dict[str, int], length: int) -> dict[str, float]:
    """Only a judged document's first copy needs its own name. Stand-ins are far quicker to build and to sort."""
    names, stand_ins = _stand_ins(length)
    run = stand_ins.copy()
    for doc, at in places.items():
        run[doc] = run.pop(names[at])
    return run


@lru_cache(32)
def _stand_ins(length: int) -> tuple[list[str], dict[str, float]]:
    run = {f"\x7f{place:07}": float(-place) for place in range(length)}
    return list(run), run
