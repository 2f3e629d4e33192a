"""Relevance judgments, and files of duplicate classes."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from reranker.errors import InputError
from reranker.formats.frames import Frame, frame_records, is_frame
from reranker.formats.records import Located, Names, Record, find_header, json_records, table, text_of, unguarded
from reranker.formats.text import PathLike, blocks, content_lines, head

Judgment = tuple[str, str, int, str]  # query, document, grade, and the subtopic of a diversity judgment

HIGHEST_GRADE = 10_000  # trec_eval keeps a counter for every grade up to the highest
_TIDY = re.compile(r"(?:(?!#)[!-~]++[ \t]++[!-~]++[ \t]++[!-~]++[ \t]++-?[0-9]{1,4}+[ \t]*+\n)++")
_NAMES = Names(
    [("query_id",), ("doc_id",), ("grade",)],
    query_id="queryid qid topicid topic query",
    doc_id="docno docid corpusid documentid id url link",
    grade="grade relevance rel label judgment score",
    subtopic="subtopic subtopicid iteration",
    copies="copies",
)


class UngradedError(InputError):
    """A sound file with no grade in it."""


def read_qrels(source: PathLike | Frame) -> Iterator[Judgment]:
    """TREC's four columns, three without the iteration, or a table with a header. An empty grade is no judgment."""
    if is_frame(source):
        name = "the qrels frame"
        return _judgments(name, _record_rows(frame_records(source, _NAMES, name)))
    path = Path(str(source))
    if set(map(bool, map(_TIDY.fullmatch, blocks(path)))) == {True}:  # as in nearly all files: no line needs a look
        return chain.from_iterable(map(_in_columns, map(str.split, blocks(path))))
    return _judgments(path, _rows(path))


def _judgments(source: object, rows: Iterator[tuple[str, ...]]) -> Iterator[Judgment]:
    if not (judgments := [checked(f"{source}, {where}", *cells) for where, *cells in rows]):
        raise UngradedError(f"{source} has no judgments: check the file, or fill in its grades")
    return iter(judgments)


def _in_columns(cells: list[str]) -> Iterator[Judgment]:
    grades = {text: int(text) for text in set(cells[3::4])}
    return zip(cells[::4], cells[2::4], map(grades.__getitem__, cells[3::4]), cells[1::4], strict=True)


def checked(where: str, query: str, subtopic: str, doc: str, grade: str | float) -> Judgment:
    try:
        value = float(grade.replace(",", ".") if isinstance(grade, str) else grade)
    except (ValueError, TypeError):
        value = float("nan")
    if not (value.is_integer() and abs(value) <= HIGHEST_GRADE):
        raise InputError(f"{where}: the grade {str(grade)[:40]!r} is not a whole number up to {HIGHEST_GRADE:,}")
    if not query or not doc:
        raise InputError(f"{where}: a grade with no query or no document; fill it in")
    return query, doc, int(value), subtopic


def read_copies(path: Path) -> Iterator[tuple[str, list[str]]]:
    """From a graded pool: each query, with the several ids of one of its pages."""
    records = _records(path)
    if not records or not any("copies" in block.lower() for block in blocks(path)):  # spares parsing it all again
        return
    for _, record in records:
        if len(ids := _ids(record)) > 1:
            yield _cell(record, "query_id"), ids


def _records(path: Path) -> Iterator[Located] | None:
    if "".join(head(path, 1))[:1] in ("{", "["):
        return json_records(path, _NAMES)
    return table(path, _NAMES) if find_header(path, _NAMES) else None


def _cell(record: Record, name: str) -> str:
    return unguarded(text_of(record.get(name)))


def _ids(record: Record) -> list[str]:
    return [_cell(record, "doc_id"), *filter(None, map(str.strip, _cell(record, "copies").split(" | ")))]


def _record_rows(records: Iterator[Located]) -> Iterator[tuple[str, ...]]:
    for where, record in records:
        if grade := _cell(record, "grade"):
            for doc in _ids(record):
                yield where, _cell(record, "query_id"), _cell(record, "subtopic") or "0", doc, grade


def _rows(path: Path) -> Iterator[tuple[str, ...]]:
    if records := _records(path):
        yield from _record_rows(records)
        return
    width = 0
    for number, line in content_lines(path):
        cells = line.split()
        if len(cells) == 1:
            cells = re.split(";" if ";" in line else ",", line.strip(",;"))
        if len(cells) == (width := width or (3 if len(cells) == 3 else 4)):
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
