"""Judgments and runs in the form in which they meet: by query, with ids that are URLs in canonical form."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from reranker.errors import InputError
from reranker.formats.pages import Query, same_query
from reranker.formats.qrels import Judgment, checked, read_classes, read_copies, read_qrels
from reranker.formats.text import PathLike
from reranker.fusion.api import in_run_order
from reranker.fusion.ranking import Hit, Ranking
from reranker.identity.rules import DEFAULT_IDENTITY, connect
from reranker.runset import RunSet

Grades = dict[str, dict[str, int]]
Lists = Mapping[str, Sequence[str]]  # each query's document ids, best first
QrelsLike = PathLike | Mapping[str, Mapping[str, int]]
RunLike = PathLike | Mapping[str, Any]
Classes = PathLike | Iterable[Sequence[str]]
Order = Literal["run", "qrels"]


def comparable(ids: Sequence[str]) -> Sequence[str]:
    """Takes a list, or a polars Series."""
    return DEFAULT_IDENTITY.labels(ids.to_list() if hasattr(ids, "to_list") else ids)


class Qrels:
    """Of a class of duplicates, only the first member keeps its grade: first in the run, or in the qrels."""

    def __init__(self, qrels: QrelsLike, duplicates: Classes | None = None, order: Order = "run") -> None:
        if order not in ("run", "qrels"):
            raise InputError("the order of duplicates must be 'run' or 'qrels'")
        self._source, self._order = qrels, order
        self.grades = _highest(self._judgments())
        if any(comparable(ids := list(docs)) is not ids for docs in self.grades.values()):
            self.grades = _highest(self.rows())
        self._by_text = {same_query(query): query for query in self.grades}
        classes = read_classes(Path(duplicates)) if isinstance(duplicates, str | os.PathLike) else duplicates or ()
        shared = connect(pair for members in classes for pair in pairwise(comparable(list(members))))
        if shared and all(shared.keys().isdisjoint(docs) for docs in self.grades.values()):
            raise InputError("the duplicates name no judged document: check that the two files belong together")
        pooled: dict[str, list[tuple[str, str]]] = {}
        for query, copies in () if isinstance(qrels, Mapping) else read_copies(Path(qrels)):
            pooled.setdefault(query, []).extend(pairwise(comparable(copies)))
        self._classes = dict.fromkeys(self.grades, shared)
        self._classes |= {query: connect([*pairs, *shared.items()]) for query, pairs in pooled.items()}
        self._members = {
            q: [doc for doc in docs if doc in self._classes[q]] for q, docs in self.grades.items() if shared or pooled
        }
        self.depend_on_run = bool(shared or pooled) and order == "run"

    def name(self, query: str) -> str:
        """What the judgments call a query. One that has no id goes by its text, letter case and spacing aside."""
        return query if query in self.grades else self._by_text.get(query, query)

    def of(self, query: Query) -> dict[str, int]:
        return self.grades.get(self.name(query.key), {})

    def rows(self) -> Iterator[Judgment]:
        label = DEFAULT_IDENTITY.label
        return ((query, label(doc), grade, subtopic) for query, doc, grade, subtopic in self._judgments())

    def grades_for(self, query: str, docs: Sequence[str]) -> dict[str, int]:
        if not (members := self._members.get(query)):
            return self.grades[query]
        grades, classes, keeper = self.grades[query], self._classes[query], dict[str, str]()
        for doc in [*filter(classes.__contains__, docs), *members] if self._order == "run" else members:
            keeper.setdefault(classes[doc], doc)
        return grades | {doc: min(grades[doc], 0) for doc in members if keeper[classes[doc]] != doc}

    def _judgments(self) -> Iterator[Judgment]:
        if not isinstance(self._source, Mapping):
            return read_qrels(Path(self._source))
        if not all(isinstance(docs, Mapping) for docs in self._source.values()):
            raise InputError("qrels must be a path, or a dict from each query to {document: grade}")
        rows = ((str(query), str(doc), grade) for query, docs in self._source.items() for doc, grade in docs.items())
        return (checked(f"the qrels, query {query}", query, "0", doc, grade) for query, doc, grade in rows)


def _highest(judgments: Iterable[Judgment]) -> Grades:
    """A document that is judged twice, as for two subtopics, has its higher grade."""
    grades: Grades = {}
    current = None
    for query, doc, grade, _ in judgments:
        if query != current:
            current, graded = query, grades.setdefault(query, {})
        if graded.setdefault(doc, grade) < grade:
            graded[doc] = grade
    return grades


def as_lists(run: RunLike) -> Lists:
    """From a file, or a dict from each query to `{document: score}`, a list of documents or what `fuse` returns."""
    if isinstance(run, Mapping):
        return {str(query): _in_order(docs) for query, docs in run.items()}
    runs = RunSet([run]).runs()
    if len(runs) > 1:
        raise InputError(f"{run} holds {len(runs)} engines: fuse them first, or use compare()")
    return runs.popitem()[1]


def _in_order(docs: Any) -> Sequence[str]:
    if isinstance(docs, Ranking):
        return docs.doc_ids()
    try:
        results = in_run_order(docs) if isinstance(docs, Mapping) else getattr(docs, "hits", docs)
        return [doc.url if isinstance(doc, Hit) else str(doc[0] if isinstance(doc, tuple) else doc) for doc in results]
    except (TypeError, ValueError):
        raise InputError("a query's results must be {document: score}, or a list of documents or hits") from None
