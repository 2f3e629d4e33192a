"""Document collections, streamed: TREC SGML, SMART, JSON Lines (BEIR's too), CSV, Parquet and folders of text."""

import html
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from reranker.errors import InputError, some
from reranker.formats.checks import is_rounded
from reranker.formats.frames import frame_records, is_parquet, read_parquet
from reranker.formats.names import Located, Names, Record
from reranker.formats.records import find_header, json_records, table, text_of
from reranker.formats.smart import is_smart, smart_records
from reranker.formats.text import LONGEST_LINE, ending, head, open_text

LONGEST_ID = 512  # bytes: OpenSearch's limit
_SAMPLE = 200  # records from which to tell which columns hold text
_TEXT = "text contents content body abstract passage description summary snippet"
_NAMES = Names(
    [("id", "url"), ("text", "title")],
    {"id": "id docno docid documentid pid", "url": "url link", "title": "title headline", "text": _TEXT},
)
# Two words, or a script that has no spaces.
_PROSE = re.compile(r"[^\W\d]{2}[^\w\n]*\s[^\w\n]*[^\W\d]|[\u0e00-\u0e7f\u3040-\u9fff]{2}")
_ID_THEN_TEXT = re.compile(r"\S*\d\S*\t[^\t]+")  # MS MARCO
_END = re.compile(r"</DOC>", re.IGNORECASE)
_DOCNO = re.compile(r"<DOCNO>([^<]*)</DOCNO>", re.IGNORECASE)
_TITLE = re.compile(r"<(TITLE|HEADLINE|TI|HL)>(.{0,2000}?)</\1>", re.IGNORECASE | re.DOTALL)
_MARKUP = re.compile(r"<(DOCHDR|DOCID)>.{0,20000}?</\1>|<[/!a-z][^<>]*>", re.IGNORECASE | re.DOTALL)
log = logging.getLogger("reranker")


def read_documents(
    paths: Sequence[Path], columns: Sequence[str] = (), warn: Callable[[str], None] = log.warning
) -> Iterator[Record]:
    """Records with an `id`, a `text` and their other fields. Ids are unique.

    Args:
        paths: files and folders.
        columns: names for the leading columns of tables that have no header.
        warn: is given each warning.
    """
    seen: set[str] = set()
    for path, own_id in _files(paths):
        for where, record in _with_text(_records(path, own_id, columns), path, warn):
            record["id"] = doc_id = text_of(record.get("id", record.get("url")))
            if doc_id in seen:
                raise InputError(f"{path}, {where}: the document id {doc_id[:80]!r} is used twice; give each its own")
            if not doc_id or len(doc_id.encode()) > LONGEST_ID:
                raise InputError(f"{path}, {where}: the id is empty or over {LONGEST_ID} bytes; give it a short one")
            if is_rounded(doc_id):
                raise InputError(f"{path}, {where}: a spreadsheet has rounded the id {doc_id}; export ids as text")
            seen.add(doc_id)
            yield record
    if not seen:
        raise InputError(f"there are no documents in {', '.join(map(str, paths))}: check the path")


def _files(paths: Sequence[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each file, and its id if it may be one document: a file in a folder, or one of several text files."""
    for given in paths:
        beir = [path for path in (given / "corpus.jsonl", given / "corpus.jsonl.gz") if path.is_file()]
        if beir:  # It keeps queries and qrels beside the corpus.
            yield beir[0], None
        elif given.is_dir():
            for path in sorted(filter(Path.is_file, given.rglob("*"))):
                relative = path.relative_to(given)
                if not any(part.startswith(".") for part in relative.parts):
                    yield path, _id_of(relative.as_posix())
        elif len(paths) > 1 and ending(given) in (".txt", ".md", ".rst", ".html", ".htm"):
            yield given, _id_of(given.name)
        else:
            yield given, None


def _id_of(name: str) -> str:
    return name.removesuffix(".gz").removesuffix(".txt")


def _records(path: Path, own_id: str | None, columns: Sequence[str]) -> Iterator[Located]:
    if is_parquet(path):
        return frame_records(read_parquet(path), _NAMES, path)
    lines = head(path, 5)
    is_json_lines = bool(lines) and all(line[0] + line[-1] == "{}" for line in lines)
    if ending(path) in (".json", ".jsonl", ".ndjson") or (is_json_lines and not own_id):
        return json_records(path, _NAMES)
    is_table = ending(path) in (".csv", ".tsv")
    if not is_table and is_smart(lines):
        return smart_records(path)
    if not is_table and any(line[:5].upper() in ("<DOC>", "<DOC ") for line in lines):
        return _sgml(path)
    if not is_table and own_id:
        return _whole(path, own_id)
    if not columns and lines and all(map(_ID_THEN_TEXT.fullmatch, lines)):
        columns = "id", "text"
    if is_table or columns or not lines or find_header(path, _NAMES):
        return table(path, _NAMES, columns)
    if ending(path) == ".txt" and len(lines) == 1 and lines[0][0] not in "<[{":  # there is nothing to split
        return _whole(path, _id_of(path.name))
    raise InputError(
        f"{path} cannot be split into documents: use TREC SGML, SMART, JSON Lines, Parquet or a table with a header "
        "or `columns`; if it is one document, name its folder"
    )


def _whole(path: Path, doc_id: str) -> Iterator[Located]:
    with open_text(path) as text:
        body = text.read(LONGEST_LINE + 1)
    if len(body) > LONGEST_LINE:
        raise InputError(f"{path} is one document of over {LONGEST_LINE >> 20} MB: split it")
    if body.strip():
        yield "line 1", {"id": doc_id, "text": body}


def _with_text(records: Iterator[Located], path: Path, warn: Callable[[str], None]) -> Iterator[Located]:
    """Where a file has no text under a name that we know, its other columns of words become the text."""
    records = ((where, _joined(record)) for where, record in records)
    sample = list(islice(records, _SAMPLE))
    text_size = sum(len(record.get("text", "")) for _, record in sample)
    sizes: Counter[str] = Counter()
    for _, record in sample:
        for name in record:
            if name not in ("id", "url", "title", "text") and _PROSE.search(_words(record[name])):
                sizes[name] += len(_words(record[name]))
    larger = [name for name, size in sizes.items() if size > text_size]
    if larger and text_size:
        warn(f"{path} has more text in {some(map(repr, larger))}, which is not searched: to search it, name it body")
    elif larger:
        warn(f"{path} has no text column, so {some(map(repr, larger))} is searched as the text")
    for where, record in chain(sample, records):
        if larger and not text_size and not record.get("text"):
            record["text"] = "\n".join(filter(None, (_words(record.get(name)) for name in larger)))
        yield where, record


def _joined(record: Record) -> Record:
    """With all the columns that are known to hold text in `text`."""
    more = [name for name in record if name != "text" and name.casefold() in _TEXT.split()]
    if more:
        record["text"] = "\n".join(text_of(record.pop(name)) for name in ("text", *more) if name in record)
    return record | {name: text_of(record[name]) for name in ("title", "text") if name in record}


def _words(value: Any) -> str:
    """The text of a cell, which may be a list of paragraphs or an object of sections."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(filter(None, map(_words, value)))
    return value.strip() if isinstance(value, str) else ""


def _sgml(path: Path) -> Iterator[Located]:
    held: list[str] = []
    start = 1
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            *ended, rest = _END.split(line)
            for last in ended:
                body = "".join([*held, last])
                ids = _DOCNO.findall(body)
                if len(ids) != 1:
                    raise InputError(f"{path}, line {start}: a document with {len(ids)} <DOCNO> tags; give it one")
                title = _TITLE.search(body)
                record = {"id": ids[0], "text": _plain(_DOCNO.sub(" ", _TITLE.sub(" ", body, 1)))}
                yield f"line {start}", record | ({"title": _plain(title[2])} if title else {})
                held, start = [], number + 1
            held.append(rest)
    if "<DOC>" in "".join(held).upper():
        raise InputError(f"{path}, line {start}: the last document has no </DOC>; the file may be cut off")


def _plain(markup: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub(" ", markup)).split())
