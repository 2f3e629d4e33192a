"""Topics, as TREC, BEIR, CSV and TSV files have them."""

import html
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reranker.errors import InputError, some
from reranker.formats.frames import Frame, frame_records, is_frame
from reranker.formats.pages import LONGEST_QUERY
from reranker.formats.records import Located, Names, find_header, json_records, table, text_of
from reranker.formats.text import PathLike, content_lines, ending, head, open_text

_FIELDS = {
    "id": "queryid qid topicid id number num",
    "title": "title query text querytext keyword question",
    "description": "description desc",
    "narrative": "narrative narr",
}
_NAMES = Names([("id",), ("title", "description")], **_FIELDS)
_TEXT_ONLY = Names([("title",)], **_FIELDS)
_TOPIC = re.compile(r"<(?:top|topic)(\s[^<>]*)?>", re.IGNORECASE)
_FIELD = re.compile(r"<(\w+)[^<>]*>([^<]*)")
_LABEL = re.compile(r"^\s*(?:Number|Topic|Description|Narrative)\s*:", re.IGNORECASE)
_ID_THEN_TEXT = (r"([^\t]+?)\s*\t\s*(.+)", r"([\w.-]*\d[\w.-]*)\s*[:,;|]\s*(.+)", r"(\d+) +(.+)")
log = logging.getLogger("reranker")


def read_topics(source: PathLike | Frame, field: str = "title") -> dict[str, str]:
    """Each topic's id and text. `field` may name several, as in "title+description"."""
    fields = _NAMES.standard(tuple(re.split(r"[+,]", field)))
    topics: dict[str, str] = {}
    path = "the topics frame" if is_frame(source) else source
    records = frame_records(source, _TEXT_ONLY, path) if is_frame(source) else _records(Path(str(source)))
    for number, (where, record) in enumerate(records, 1):
        topic = text_of(record.get("id", number))
        text = " ".join(word for name in fields for word in text_of(record.get(name)).split())
        if not topic or not text:
            others = some(name for name, value in record.items() if name != "id" and text_of(value))
            mend = f"fill it in, or choose with --field from {others}" if topic and others else "fill it in"
            raise InputError(f"{path}, {where}: the topic has no {field if topic else 'id'}; {mend}")
        if len(text) > LONGEST_QUERY:
            raise InputError(f"{path}, {where}: the topic is over {LONGEST_QUERY:,} characters; shorten it")
        if topics.setdefault(topic, text) != text:
            raise InputError(f"{path}, {where}: topic {topic} has two texts; remove one")
    if not topics:
        raise InputError(f"{path} has no topics: check the file")
    return topics


def _records(path: Path) -> Iterable[Located]:
    lines = head(path)
    if not lines:
        return []
    if lines[0][0] in "{[" and ending(path) not in (".csv", ".tsv"):
        return json_records(path, _NAMES)
    if lines[0][0] == "<" or any(map(_TOPIC.match, lines)):
        return _tagged(path)
    if find_header(path, _NAMES):
        return table(path, _NAMES)
    if (found := find_header(path, _TEXT_ONLY)) and found[1] == 0 and not re.match(r"\S*\d", lines[0]):
        return table(path, _TEXT_ONLY)
    return _lines(path, lines)


def _tagged(path: Path) -> Iterator[Located]:
    """TREC's SGML, in which fields need not be closed, and the XML of later tracks."""
    with open_text(path) as text:
        parts = _TOPIC.split(text.read())[1:]
    for number, (attributes, body) in enumerate(zip(parts[::2], parts[1::2], strict=True), 1):
        record = dict(re.findall(r"""\b(number|id)\s*=\s*["']([^"']*)""", attributes or ""))
        for tag, value in _FIELD.findall(body):
            record.setdefault(tag, html.unescape(_LABEL.sub("", value)))
        record = {"id": ""} | _NAMES.rename(record)
        if re.search(r"Number\s*:\s*0\d", body):  # TREC-1 writes 051 here and 51 in its qrels
            record["id"] = record["id"].strip().lstrip("0")
        yield f"topic {number}", record


def _lines(path: Path, sample: list[str]) -> Iterator[Located]:
    """An id and a text on each line, or only texts, which are then numbered."""
    fitting = (p for p in _ID_THEN_TEXT if 2 * sum(bool(re.fullmatch(p, line)) for line in sample) > len(sample))
    pattern = _ID_THEN_TEXT[0] if any("\t" in line for line in sample) else next(fitting, None)
    started = False
    for number, line in content_lines(path):
        match = re.fullmatch(pattern, re.sub(r'^"([^"]*)"', r"\1", line)) if pattern else None
        if match:
            quoted = re.fullmatch(r'"((?:[^"]|"")*)"', match[2])
            yield f"line {number}", {"id": match[1], "title": quoted[1].replace('""', '"') if quoted else match[2]}
        elif not pattern:
            yield f"line {number}", {"title": line}
        elif started and line.strip(",;|"):
            raise InputError(f"{path}, line {number}: expected an id and a text, as on the other lines; mend it")
        elif not started:
            log.warning("%s, line %d has no id, and is taken for a title", path, number)
        started = started or bool(match)
