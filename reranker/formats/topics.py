"""Topics, as TREC, BEIR, SMART, CSV and TSV files have them."""

import html
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reranker.errors import InputError, some
from reranker.formats.checks import check_query_ids
from reranker.formats.frames import frame_records, is_parquet, read_parquet
from reranker.formats.names import Located, Names, Record, plain_name
from reranker.formats.pages import LONGEST_QUERY
from reranker.formats.records import find_header, json_records, table, text_of
from reranker.formats.smart import is_smart, smart_records
from reranker.formats.text import PathLike, content_lines, head, is_json, open_text
from reranker.fusion.frames import Frame, is_frame

_ID = "queryid qid topicid id number num"
_FIELDS = {
    "title": "title query text querytext keyword question",
    "description": "description desc",
    "narrative": "narrative narr",
}
# A field that is asked for by one of these names may go by another in the file.
_SYNONYMS = {"query": "title", "text": "title", "querytext": "title", "desc": "description", "narr": "narrative"}
_CRANFIELD = 225, "365"  # how many topics it has, and the id of the last
_TOPIC = re.compile(r"<(?:top|topic)(\s[^<>]*)?>", re.IGNORECASE)
_FIELD = re.compile(r"<(\w+)[^<>]*>([^<]*)")
_LABEL = re.compile(r"^\s*(?:Number|Topic|Description|Narrative)\s*:", re.IGNORECASE)
_ID_THEN_TEXT = (r"([^\t]+?)\s*\t\s*(.+)", r"([\w.-]*\d[\w.-]*)\s*[:,;|]\s*(.+)", r"(\d+) +(.+)")
log = logging.getLogger("reranker")


class Topics(dict[str, str]):
    """Each topic's text, by its id."""

    are_numbered = False  # the file has no ids, so a topic's id is its place, which changes when the file does


def read_topics(source: PathLike | Frame, field: str = "title") -> Topics:
    """Each topic's id and text.

    Args:
        source: a file or a data frame.
        field: the field that has the text, or several, as in "title+description".
    """
    fields = list(dict.fromkeys(map(plain_name, re.split(r"[+,]", field))))
    name = "the topics frame" if is_frame(source) else source
    topics = Topics()
    unused = set(fields)
    for number, (where, record) in enumerate(_records(source, name, fields), 1):
        topic = text_of(record.get("id", number))
        topics.are_numbered = "id" not in record
        parts = {own: text_of(record.get(own)) for own in fields}
        text = " ".join(" ".join(parts.values()).split())
        unused -= {own for own, part in parts.items() if part}
        if not topic:
            raise InputError(f"{name}, {where}: the topic has no id; fill it in")
        if not text:
            others = some(own for own, value in record.items() if own != "id" and text_of(value))
            fix = f"fill it in, or choose with `field` from {others}" if others else "fill it in"
            raise InputError(f"{name}, {where}: the topic has no {field}; {fix}")
        if len(text) > LONGEST_QUERY:
            raise InputError(f"{name}, {where}: the topic is over {LONGEST_QUERY:,} characters; shorten it")
        if topics.setdefault(topic, text) != text:
            raise InputError(f"{name}, {where}: topic {topic} has two texts; remove one")
    if not topics:
        raise InputError(f"{name} has no topics: check it")
    if unused:
        raise InputError(f"no topic in {name} has a {min(unused)}: leave it out of `field`")
    check_query_ids(name, topics)
    return topics


def _names(fields: list[str], needs_id: bool = True) -> Names:
    """The fields that are asked for take their columns first, so that `question` is never read as `query`."""
    asked = {field: f"{field} {_FIELDS.get(_SYNONYMS.get(field, field), '')}" for field in fields}
    usual = asked | {"id": _ID} | {field: names for field, names in _FIELDS.items() if field not in asked}
    if needs_id:
        return Names([("id",), tuple(dict.fromkeys([*fields, "title", "description"]))], usual)
    return Names([tuple(dict.fromkeys([*fields, "title"]))], usual)


def _records(source: PathLike | Frame, name: object, fields: list[str]) -> Iterable[Located]:
    names, text_only = _names(fields), _names(fields, needs_id=False)
    if is_frame(source):
        return frame_records(source, text_only, name)
    path = Path(str(source))
    if is_parquet(path):
        return frame_records(read_parquet(path), text_only, path)
    lines = head(path)
    if not lines:
        return []
    if is_json(path):
        return json_records(path, names, lambda item: _unfolded(item, names))
    if is_smart(lines):
        return _renamed(_smart(path), names)
    if lines[0][0] == "<" or any(map(_TOPIC.match, lines)):
        return _tagged(path, names)
    if find_header(path, names):
        return table(path, names)
    found = find_header(path, text_only)
    if found and found[1] == 0 and not re.match(r"\S*\d", lines[0]):
        return table(path, text_only)
    if plain_name(lines[0]) in _ID.split():
        raise InputError(f"{path} has only ids: add a column with each topic's text")
    return _renamed(_lines(path, lines), names)


def _renamed(records: Iterable[Located], names: Names) -> Iterator[Located]:
    return ((where, names.rename(record)) for where, record in records)


def _unfolded(item: Record, names: Names) -> list[Record]:
    """The topics of one JSON object, which may be `{id: text, ...}`."""
    if item and not names.known(list(item)) and all(isinstance(text, str) for text in item.values()):
        return [{"id": topic, "title": text} for topic, text in item.items()]
    if isinstance(item.get("metadata"), dict) and "text" in item:  # BEIR keeps a topic's other fields there
        others = {name: value for name, value in item.items() if name != "metadata"}
        return [item["metadata"] | others | {"title": item.get("title") or item["text"]}]
    return [item]


def _smart(path: Path) -> list[Located]:
    """The text is in `.W`. The judgments of these collections write the ids without leading zeros."""
    found = [(where, record) for where, record in smart_records(path) if record.keys() != {"id"} or record["id"] != "0"]
    is_cranfield = bool(found) and (len(found), found[-1][1]["id"]) == _CRANFIELD
    if is_cranfield:
        log.warning("%s has Cranfield's topics, which are numbered 1 to 225 here, as its judgments number them", path)
    topics = []
    for number, (where, record) in enumerate(found, 1):
        topic = str(number) if is_cranfield else record["id"]
        topics.append((where, {"id": topic, "title": record.get("text") or record.get("title")}))
    return topics


def _tagged(path: Path, names: Names) -> Iterator[Located]:
    """TREC's SGML, in which fields need not be closed, and the XML of later tracks."""
    with open_text(path) as text:
        parts = _TOPIC.split(text.read())[1:]
    for number, (attributes, body) in enumerate(zip(parts[::2], parts[1::2], strict=True), 1):
        record = dict(re.findall(r"""\b(number|id)\s*=\s*["']([^"']*)""", attributes or ""))
        for tag, value in _FIELD.findall(body):
            record.setdefault(tag, html.unescape(_LABEL.sub("", value)))
        record = {"id": ""} | names.rename(record)
        if re.search(r"Number\s*:\s*0\d", body):  # TREC-1 writes 051 here and 51 in its qrels
            record["id"] = record["id"].strip().lstrip("0")
        yield f"topic {number}", record


def _lines(path: Path, sample: list[str]) -> Iterator[Located]:
    """An id and a text on each line, or only texts, which are then numbered."""
    pattern = _id_then_text(sample)
    started = False
    for number, line in content_lines(path):
        match = re.fullmatch(pattern, re.sub(r'^"([^"]*)"', r"\1", line)) if pattern else None
        if match:
            quoted = re.fullmatch(r'"((?:[^"]|"")*)"', match[2])
            yield f"line {number}", {"id": match[1], "title": quoted[1].replace('""', '"') if quoted else match[2]}
        elif not pattern:
            yield f"line {number}", {"title": line}
        elif started and line.strip(",;|"):
            raise InputError(f"{path}, line {number}: expected an id and a text, as on the other lines; fix it")
        elif not started:
            log.warning("%s, line %d has no id, and is taken for a title", path, number)
        started = started or bool(match)


def _id_then_text(sample: list[str]) -> str | None:
    """The pattern that most of the lines follow."""
    if any("\t" in line for line in sample):
        return _ID_THEN_TEXT[0]
    for pattern in _ID_THEN_TEXT:
        if 2 * sum(bool(re.fullmatch(pattern, line)) for line in sample) > len(sample):
            return pattern
    return None
