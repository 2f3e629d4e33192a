"""Document collections, streamed: TREC SGML, JSON Lines (BEIR's too), CSV, and folders of text."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from reranker.errors import InputError
from reranker.formats.records import Located, Names, Record, json_records, table, text_of
from reranker.formats.text import LONGEST_LINE, ending, head, open_text

LONGEST_ID = 512  # bytes: OpenSearch's limit
_TEXT = "text contents content body abstract passage description summary snippet"
_NAMES = Names(
    [("id", "url"), ("text", "title")],
    id="id docno docid documentid pid",
    url="url link",
    title="title headline",
    text=_TEXT,
)
_END = re.compile(r"</DOC>", re.IGNORECASE)
_DOCNO = re.compile(r"<DOCNO>([^<]*)</DOCNO>", re.IGNORECASE)
_TITLE = re.compile(r"<(TITLE|HEADLINE|TI|HL)>(.{0,2000}?)</\1>", re.IGNORECASE | re.DOTALL)
_MARKUP = re.compile(r"<(DOCHDR|DOCID)>.{0,20000}?</\1>|<[/!a-z][^<>]*>", re.IGNORECASE | re.DOTALL)


def read_documents(paths: Sequence[Path]) -> Iterator[Record]:
    """Records with an `id`, a `text` and their other fields. Ids are unique."""
    seen: set[str] = set()
    for path, where, record in _located(paths):
        record["id"] = doc_id = text_of(record.get("id", record.get("url")))
        if not doc_id or doc_id in seen or len(doc_id.encode()) > LONGEST_ID:
            why = "is used twice" if doc_id in seen else f"is empty or over {LONGEST_ID} bytes"
            raise InputError(f"{path}, {where}: the document id {doc_id[:80]!r} {why}; give each its own short id")
        seen.add(doc_id)
        if more := [name for name in record if name != "text" and name.casefold() in _TEXT.split()]:
            record["text"] = "\n".join(text_of(record.pop(name)) for name in ("text", *more) if name in record)
        yield record | {name: text_of(record[name]) for name in ("title", "text") if name in record}
    if not seen:
        raise InputError(f"there are no documents in {', '.join(map(str, paths))}: check the path")


def _located(paths: Sequence[Path]) -> Iterator[tuple[Path, str, Record]]:
    for given in paths:
        if (given / "corpus.jsonl").is_file():  # BEIR keeps queries and qrels beside it
            given = given / "corpus.jsonl"
        root = given if given.is_dir() else given.parent
        found = sorted(path for path in given.rglob("*") if path.is_file()) if given.is_dir() else [given]
        for path in found:
            if path == given or not any(part.startswith(".") for part in path.relative_to(root).parts):
                for where, record in _records(path, path.relative_to(root)):
                    yield path, where, record


def _records(path: Path, relative: Path) -> Iterator[Located]:
    lines = head(path, 5)
    if ending(path) in (".json", ".jsonl", ".ndjson"):
        yield from json_records(path, _NAMES)
    elif ending(path) in (".csv", ".tsv"):
        is_id_and_text = bool(lines) and all(re.fullmatch(r"\S*\d\S*\t[^\t]+", line) for line in lines)  # MS MARCO
        yield from table(path, _NAMES, ("id", "text") if is_id_and_text else ())
    elif any(line[:5].upper() == "<DOC>" for line in lines):
        yield from _sgml(path)
    else:
        with open_text(path) as text:
            body = text.read(LONGEST_LINE + 1)
        if len(body) > LONGEST_LINE:
            raise InputError(f"{path} is one document of over {LONGEST_LINE >> 20} MB: split it")
        if body.strip():
            yield "line 1", {"id": relative.as_posix().removesuffix(".gz").removesuffix(".txt"), "text": body}


def _sgml(path: Path) -> Iterator[Located]:
    held: list[str] = []
    start = 1
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            *ended, rest = _END.split(line)
            for last in ended:
                body = "".join([*held, last])
                if len(ids := _DOCNO.findall(body)) != 1:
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
