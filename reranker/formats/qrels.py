"""Relevance judgments, and files of duplicate classes."""

import logging
import re
from collections.abc import Iterator, Mapping
from operator import itemgetter
from pathlib import Path

from reranker.errors import InputError, some
from reranker.formats.checks import check_ids, check_query_ids
from reranker.formats.frames import frame_columns, frame_records, is_parquet, read_parquet
from reranker.formats.names import Located, Names, Record
from reranker.formats.pages import Query
from reranker.formats.records import find_header, is_nested, json_records, table, text_of, unguarded
from reranker.formats.text import PathLike, blocks, content_lines, head, is_json
from reranker.fusion.frames import Frame, is_frame

Judgment = tuple[str, str, int, str]  # query, document, grade, and the subtopic of a diversity judgment

HIGHEST_GRADE = 10_000  # trec_eval keeps a counter for every grade up to the highest
_TIDY = re.compile(r"(?:(?!#)[!-~]++[ \t]++[!-~]++[ \t]++[!-~]++[ \t]++-?[0-9]{1,4}+[ \t]*+\n)++")
_NAMES = Names(
    [("query_id",), ("doc_id",), ("grade",)],
    {
        "query_id": "queryid qid topicid topic query",
        "query": "query querytext",
        "doc_id": "docno docid corpusid documentid pid id url link",
        "grade": "grade relevance rel label judgment score",
        "subtopic": "subtopic subtopicid iteration",
        "copies": "copies",
    },
)
_FRAME = "the qrels frame"
_SMART = re.compile(r"\d+\s+\d+\s+0\s+0(?:\.0+)?")
_SIGNS = {"copies": re.compile("copies"), "query": re.compile(r"query(?![ _-]?id)")}  # of a column, in a file's text
_QUERY, _DOC, _JUDGED = itemgetter(0), itemgetter(1), itemgetter(0, 1, 3)
log = logging.getLogger("reranker")


class UngradedError(InputError):
    """A sound file with no grade in it."""


def read_qrels(source: PathLike | Frame, new_ids: Mapping[Query, str] | None = None) -> Iterator[Judgment]:
    """Each judgment of a file or a data frame. An empty grade is no judgment.

    A file has TREC's four columns, three without the iteration, SMART's pairs, a table with a header, or JSON.

    Args:
        source: a file or a data frame.
        new_ids: other ids for queries that `read_queries` gives.
    """
    name: object = source
    if is_frame(source):
        name = _FRAME
        judgments = _checked_rows(name, _record_rows(frame_records(source, _NAMES, name), new_ids))
    else:
        judgments = _read_file(Path(str(source)), new_ids)
    if not judgments:
        raise UngradedError(f"{name} has no judgments: check it, or fill in its grades")
    check_query_ids(name, map(_QUERY, judgments))
    check_ids(name, map(_DOC, judgments))
    _check_conflicts(name, judgments)
    return iter(judgments)


def _read_file(path: Path, new_ids: Mapping[Query, str] | None) -> list[Judgment]:
    if not is_parquet(path):
        if _is_smart(path):
            pairs = (line.split()[:2] for _, line in content_lines(path))
            return [(str(int(query)), str(int(doc)), 1, "0") for query, doc in pairs]
        if all(map(_TIDY.fullmatch, blocks(path))):  # as in nearly all files: no line needs a look
            return [judgment for block in blocks(path) for judgment in _in_columns(block.split())]
    records = _records(path)
    return _checked_rows(path, _record_rows(records, new_ids) if records else _line_rows(path))


def _is_smart(path: Path) -> bool:
    """CISI and CACM list a query, a relevant document and two zeros. As TREC's columns, all would judge document 0."""
    lines = head(path)
    has_documents = any(line.split()[1] != "0" for line in lines if _SMART.fullmatch(line))
    return has_documents and all(_SMART.fullmatch(line) for _, line in content_lines(path))


def _checked_rows(source: object, rows: Iterator[tuple[str, ...]]) -> list[Judgment]:
    return [checked(f"{source}, {where}", *cells) for where, *cells in rows]


def _check_conflicts(source: object, judgments: list[Judgment]) -> None:
    """Different grades for different subtopics are no conflict."""
    if len(set(map(_JUDGED, judgments))) == len(judgments):
        return
    first: dict[tuple[str, str, str], int] = {}
    conflicts = {}
    for query, doc, grade, subtopic in judgments:
        other = first.setdefault((query, doc, subtopic), grade)
        if other != grade:
            conflicts[query, doc] = f"document {doc} of query {query} ({other}, then {grade})"
    if conflicts:
        log.warning("%s has conflicting grades for %s: the highest counts", source, some(conflicts.values(), 3))


def _in_columns(cells: list[str]) -> Iterator[Judgment]:
    grades = {text: int(text) for text in set(cells[3::4])}
    return zip(cells[::4], cells[2::4], map(grades.__getitem__, cells[3::4]), cells[1::4], strict=True)


def checked(where: str, query: str, subtopic: str, doc: str, grade: str | float) -> Judgment:
    """A judgment with a whole number as its grade. `where` starts the message if it is not sound."""
    try:
        value = float(grade.replace(",", ".") if isinstance(grade, str) else grade)
    except (ValueError, TypeError):
        value = float("nan")
    if not (value.is_integer() and abs(value) <= HIGHEST_GRADE):
        raise InputError(f"{where}: the grade {str(grade)[:40]!r} is not a whole number up to {HIGHEST_GRADE:,}")
    if not query or not doc:
        raise InputError(f"{where}: a grade with no query or no document; fill it in")
    return query, doc, int(value), subtopic


def read_queries(source: PathLike | Frame) -> list[Query]:
    """From a graded pool, as a file or a data frame: each query that has both an id and a text."""
    queries = dict.fromkeys(query for _, query, _ in _with_queries(_pool_records(source, "query")))
    return [query for query in queries if query.id and query.text]


def read_copies(
    source: PathLike | Frame, new_ids: Mapping[Query, str] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """From a graded pool, as a file or a data frame: each query, with the several ids of one of its pages."""
    for _, query, record in _with_queries(_pool_records(source, "copies")):
        ids = _ids(record)
        if len(ids) > 1:
            yield _query_id(query, new_ids), ids


def _pool_records(source: PathLike | Frame, column: str) -> Iterator[Located]:
    """No records where a quick look finds no such column, which spares reading each row."""
    if is_frame(source):
        if column in frame_columns(source, _NAMES, _FRAME):
            yield from frame_records(source, _NAMES, _FRAME)
        return
    path = Path(str(source))
    if is_parquet(path) or any(_SIGNS[column].search(block.lower()) for block in blocks(path)):
        yield from _records(path) or ()


def _records(path: Path) -> Iterator[Located] | None:
    """None for a file of lines with no header."""
    if is_parquet(path):
        return frame_records(read_parquet(path), _NAMES, path)
    if is_json(path):
        return json_records(path, _NAMES, _unfolded)
    return table(path, _NAMES) if find_header(path, _NAMES) else None


def _unfolded(item: Record) -> list[Record]:
    if not is_nested(item):
        return [item]
    return [{"qid": query, "docno": doc, "grade": grade} for query, docs in item.items() for doc, grade in docs.items()]


def _cell(record: Record, name: str) -> str:
    return unguarded(text_of(record.get(name)))


def _ids(record: Record) -> list[str]:
    return [_cell(record, "doc_id"), *filter(None, map(str.strip, _cell(record, "copies").split(" | ")))]


def _with_queries(records: Iterator[Located]) -> Iterator[tuple[str, Query, Record]]:
    """A row that was added with only an id has the text that this id last had."""
    texts: dict[str, str] = {}
    for where, record in records:
        id_ = _cell(record, "query_id")
        texts[id_] = _cell(record, "query") or texts.get(id_, "")
        yield where, Query(id_, texts[id_]), record


def _query_id(query: Query, new_ids: Mapping[Query, str] | None) -> str:
    return (new_ids or {}).get(query, query.id or "")


def _record_rows(records: Iterator[Located], new_ids: Mapping[Query, str] | None) -> Iterator[tuple[str, ...]]:
    for where, query, record in _with_queries(records):
        grade = _cell(record, "grade")
        if grade:
            for doc in _ids(record):
                yield where, _query_id(query, new_ids), _cell(record, "subtopic") or "0", doc, grade


def _line_rows(path: Path) -> Iterator[tuple[str, ...]]:
    width = 0
    for number, line in content_lines(path):
        cells = line.split()
        if len(cells) == 1:
            cells = re.split(";" if ";" in line else ",", line.strip(",;"))
        if not width:
            width = 3 if len(cells) == 3 else 4
        if len(cells) == width:
            yield f"line {number}", cells[0], cells[1] if width == 4 else "0", cells[-2], cells[-1]
        elif any(cells):
            raise InputError(f"{path}, line {number}: {len(cells)} columns; write it as 'query 0 document grade'")


def read_classes(path: Path) -> list[list[str]]:
    """A class of ids or URLs on each line. FedWeb's leading column, the kind of duplicate, is not a member."""
    classes = []
    for number, line in content_lines(path):
        members = line.split()
        if len(members) == 1:
            members = re.split(r"[,;]+(?=https?://)" if "://" in line else "[,;]+", line.strip(",;"))
        if len(members) > 1:
            classes.append([member.strip('",;') for member in members])
        elif members[0]:
            raise InputError(f"{path}, line {number}: a class of one; put a class's members on one line")
    has_kinds = all(len(members) > 2 and members[0] in ("0", "1", "2") for members in classes)
    return [members[1:] for members in classes] if has_kinds else classes
