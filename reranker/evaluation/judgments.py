"""Judgments and runs in the form in which they meet: by query, with ids that are URLs in canonical form."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeGuard

from reranker.errors import InputError, some
from reranker.evaluation.mismatch import fits_elsewhere, near_miss
from reranker.evaluation.query_texts import check_texts, renumbered, warn_of_shared_ids
from reranker.formats.pages import Query, same_query
from reranker.formats.qrels import Judgment, checked, read_classes, read_copies, read_qrels, read_queries
from reranker.formats.text import PathLike
from reranker.formats.topics import Topics
from reranker.fusion.api import in_run_order
from reranker.fusion.frames import Frame, is_frame
from reranker.fusion.ranking import Hit, Ranking
from reranker.identity.rules import DEFAULT_IDENTITY, connect
from reranker.runset import RunSet

log = logging.getLogger(__name__)

Grades = dict[str, dict[str, int]]
Lists = Mapping[str, Sequence[str]]  # each query's document ids, best first
QrelsLike = PathLike | Frame | Mapping[Any, Mapping[Any, int]]
RunLike = PathLike | Frame | Mapping[Any, Any]
Classes = PathLike | Iterable[Sequence[str]]
Order = Literal["run", "qrels"]

_QUERIES_TO_DIAGNOSE = 20
_TOP = 10  # the usual depth of a pool


def comparable(ids: Sequence[str]) -> Sequence[str]:
    """The ids with URLs in canonical form. Takes a list or a polars Series, and returns a list with no URL as it is."""
    return DEFAULT_IDENTITY.labels(ids.to_list() if hasattr(ids, "to_list") else ids)


class Qrels:
    """Relevance judgments.

    Args:
        qrels: A path, a data frame, or a dict from each query to `{document: grade}`.
        duplicates: Classes of ids that are the same page, or a file of them. One of each class keeps its grade.
        order: Which one keeps it: the first in the "run", or the first in the "qrels".
        topics: The text of each query id. If a file of topics has no ids, and the judgments have their queries' texts,
            they meet by text, and the judgments take the topics' numbers.
    """

    def __init__(
        self,
        qrels: QrelsLike,
        duplicates: Classes | None = None,
        order: Order = "run",
        topics: Mapping[str, str] | None = None,
    ) -> None:
        if order not in ("run", "qrels"):
            raise InputError(f"`duplicate_order` is {order!r}: use 'run' or 'qrels'")
        self._source = qrels
        self._order = order
        self._topics = topics or {}
        judged = read_queries(qrels) if _is_table(qrels) else []
        is_numbered = isinstance(topics, Topics) and topics.are_numbered
        self._new_ids = renumbered(judged, self._topics) if is_numbered else {}
        self._texts = [Query(self._new_ids.get(query, query.id), query.text) for query in judged]
        check_texts(self._texts, self._topics)
        if not topics:
            warn_of_shared_ids(self._texts)
        self.grades = _highest(self.as_written())
        if not self.grades:
            raise InputError("the qrels have no judgments: add some")
        if any(_has_urls(list(docs)) for docs in self.grades.values()):
            self.grades = _highest(self.rows())
        self._by_id = {same_query(query): query for query in self.grades}
        self._by_text = {same_query(query.text): query.key for query in self._texts if query.key in self.grades}
        self._classes = self._duplicate_classes(duplicates)
        self._members = {
            query: [doc for doc in self.grades.get(query, ()) if doc in classes]
            for query, classes in self._classes.items()
        }
        self.depend_on_run = bool(self._classes) and order == "run"

    def name(self, query: str) -> str:
        """What the judgments call a query. One with no id is matched by its text, ignoring case and spacing."""
        if query in self.grades:
            return query
        may_be_id = query.isdigit() or query in self._topics
        return self._by_id.get(query, query if may_be_id else self._by_text.get(query, query))

    def name_of(self, query: Query) -> str:
        """As `name`, but a query with an id also meets judgments that have only its text."""
        name = self.name(query.key)
        by_text = self._by_id.get(same_query(query.text), name)
        return name if name in self.grades or by_text in self._topics else by_text

    def of(self, query: Query) -> dict[str, int]:
        """The grade of each judged document of this query."""
        return self.grades.get(self.name_of(query), {})

    def check_queries(self, queries: Iterable[Query]) -> None:
        """Results may have their own texts for their ids, which must also agree with the judgments."""
        own = {query.id: query.text for query in queries if query.id and query.text}
        if not own.items() <= self._topics.items():
            check_texts(self._texts, own)

    def lists_of(self, runs: RunSet) -> dict[str, dict[str, Sequence[str]]]:
        """Each engine's run, after `check_queries`."""
        if self._texts and runs.may_have_texts:
            self.check_queries(runs.queries())
        return runs.runs()

    def rows(self) -> Iterator[Judgment]:
        """Every judgment, with its subtopic."""
        label = DEFAULT_IDENTITY.label
        return ((query, label(doc), grade, subtopic) for query, doc, grade, subtopic in self.as_written())

    def grades_for(self, query: str, docs: Sequence[str]) -> dict[str, int]:
        """The grades by which a list of `docs` is scored: in each class of duplicates, only one keeps its grade."""
        grades = self.grades[query]
        members = self._members.get(query)
        if not members:
            return grades
        classes = self._classes[query]
        in_run = filter(classes.__contains__, docs) if self._order == "run" else ()
        keeper: dict[str, str] = {}
        for doc in (*in_run, *members):
            keeper.setdefault(classes[doc], doc)
        return grades | {doc: min(grades[doc], 0) for doc in members if keeper[classes[doc]] != doc}

    def check(self, run: Lists, name: str) -> None:
        """Refuses a run whose ids do not meet ours, as its score of zero would mislead. A run may find nothing."""
        shared = [query for query in self.grades if query in run]
        unjudged = [query for query in run if query not in self.grades]
        miss = near_miss(unjudged, (query for query in self.grades if query not in run))
        if unjudged and not shared:
            cause = miss or f"it has {some(run, 3)}, and the qrels have {some(self.grades, 3)}: check the query ids"
            raise InputError(f"{name} has no query in common with the qrels; {cause}")
        if miss:
            log.warning("%s lacks some judged queries; %s", name, miss)
        answered = [query for query in shared if len(run[query])]
        if self._texts:
            self._warn_of_other_numbers({query: comparable(run[query][:_TOP]) for query in answered}, name)
        if answered and all(self.grades[query].keys().isdisjoint(comparable(run[query])) for query in answered):
            raise InputError(f"{name} has no document in common with the qrels; {self._why_no_document(run, answered)}")

    def _warn_of_other_numbers(self, tops: Lists, name: str) -> None:
        """A TREC run has no texts. If it numbers its queries differently from a pool, only its documents show that."""
        others = fits_elsewhere(tops, self.grades)
        if len(others) > max(1, len(tops) // 10):  # a few queries may just be alike
            log.warning(
                "%s may number its queries differently from the qrels, as its results fit other queries' judgments "
                "(%s): pass the topics that made it as `topics`",
                name,
                some((f"{query} fits {other}" for query, other in others.items()), 3),
            )

    def _why_no_document(self, run: Lists, queries: list[str]) -> str:
        for query in queries[:_QUERIES_TO_DIAGNOSE]:
            if miss := near_miss(run[query], self.grades[query]):
                return str(miss)
        found, judged = run[queries[0]][0], next(iter(self.grades[queries[0]]))
        return f"it has {found!r}, and the qrels have {judged!r}: check the document ids"

    def as_written(self) -> Iterator[Judgment]:
        """Every judgment, with its document's id unchanged."""
        source = self._source
        if _is_table(source):
            return read_qrels(source, self._new_ids)
        if not isinstance(source, Mapping) or not all(isinstance(docs, Mapping) for docs in source.values()):
            raise InputError("`qrels` must be a path, a data frame, or a dict from each query to {document: grade}")
        return (
            checked(f"the qrels, query {query}", str(query), "0", str(doc), grade)
            for query, docs in source.items()
            for doc, grade in docs.items()
        )

    def _duplicate_classes(self, duplicates: Classes | None) -> dict[str, dict[str, str]]:
        """For each query that has duplicates, the class of each id. A graded pool lists its own, in `copies`."""
        listed = read_classes(Path(duplicates)) if isinstance(duplicates, str | os.PathLike) else duplicates
        shared = connect(pair for members in listed or () for pair in pairwise(comparable(list(members))))
        if shared and all(shared.keys().isdisjoint(docs) for docs in self.grades.values()):
            raise InputError("`duplicates` names no judged document: check that it belongs with these qrels")
        pooled: dict[str, list[tuple[str, str]]] = {}
        if _is_table(self._source):
            for query, copies in read_copies(self._source, self._new_ids):
                pooled.setdefault(query, []).extend(pairwise(comparable(copies)))
        classes = dict.fromkeys(self.grades, shared) if shared else {}
        return classes | {query: connect([*pairs, *shared.items()]) for query, pairs in pooled.items()}


def _is_table(qrels: QrelsLike) -> TypeGuard[PathLike | Frame]:
    return isinstance(qrels, str | os.PathLike) or is_frame(qrels)


def _has_urls(ids: list[str]) -> bool:
    return comparable(ids) is not ids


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


def as_lists(run: RunLike, qrels: Qrels) -> Lists:
    """From a path, a data frame, or a dict from each query to `{document: score}`, a list, or what `fuse` returns."""
    if isinstance(run, Mapping):
        return {str(query): _in_order(docs) for query, docs in run.items()}
    if is_frame(run) and not len(run):
        return {}
    runs = qrels.lists_of(RunSet([run]))
    if len(runs) > 1:
        source = "the data frame" if is_frame(run) else run
        raise InputError(f"{source} has {len(runs)} engines ({some(runs, 3)}): fuse them first, or use compare()")
    return next(iter(runs.values()), {})


def _in_order(docs: Any) -> Sequence[str]:
    """One query's ids, best first."""
    if isinstance(docs, Ranking):
        return docs.doc_ids()
    try:
        if isinstance(docs, str | bytes | Set) or is_frame(docs):  # they can be iterated, but give no ranking
            raise TypeError
        if isinstance(docs, Mapping):
            docs = in_run_order(docs)
        return list(map(_id_of, getattr(docs, "hits", docs)))
    except (TypeError, ValueError):
        raise InputError("a query's results must be {document: score}, or a list of documents or hits") from None


def _id_of(result: Any) -> str:
    if isinstance(result, Hit):
        return result.url
    return str(result[0] if isinstance(result, tuple) else result)
