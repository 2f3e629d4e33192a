"""Result rows out of FedWeb's snippet XML."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO, cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from reranker.errors import InputError
from reranker.formats.names import Located
from reranker.formats.records import text_of
from reranker.formats.replies import page_rows
from reranker.formats.text import DEEPEST, open_text

_CHUNK = 1 << 16


def xml_rows(path: Path) -> Iterator[Located]:
    depth = 0
    with open_text(path) as text:
        try:
            for number, event, element in _events(text):
                depth += 1 if event == "start" else -1
                if depth > DEEPEST:
                    raise ParseError(f"it nests deeper than {DEEPEST} levels: line {number}")
                if event == "end" and _tag(element) == "search_results":
                    yield from _snippets(f"line {number}", element)
                    element.clear()
        except ParseError as error:
            raise InputError(f"{path} is not readable XML ({error}): fix it") from None


def _events(text: TextIO) -> Iterator[tuple[int, str, Element]]:
    """Each start and end of an element, with its line."""
    parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
    for number, line in enumerate(text, 1):
        if "<!ENTITY" in line:
            raise ParseError(f"entities are not allowed: line {number}")
        for start in range(0, len(line), _CHUNK):
            parser.feed(line[start : start + _CHUNK])
            for event, element in cast(Iterator[tuple[str, Element]], parser.read_events()):
                yield number, event, element
    parser.close()


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _snippets(where: str, page: Element) -> Iterator[Located]:
    parts = {_tag(child): child for child in page}
    query, engine = parts.get("query", Element("")), parts.get("engine", Element(""))
    entries = [
        {"id": snippet.get("id"), "url": None} | {_tag(part): text_of("".join(part.itertext())) for part in snippet}
        for snippet in page.iter()
        if _tag(snippet) == "snippet"
    ]
    for entry in entries:
        entry["url"] = entry.pop("link", None) or entry["url"]
    if entries or engine.get("status", "OK").upper() == "OK":  # a failed request is not an empty page
        about = {"query_id": query.get("id"), "query": query.text, "engine": engine.get("id")}
        yield from page_rows(where, about, entries)
