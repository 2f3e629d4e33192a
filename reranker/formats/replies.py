"""Result rows out of JSON (rows, `{query: results}`, and saved replies of search APIs) and FedWeb's snippet XML."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from reranker.errors import InputError
from reranker.formats.records import Located, Names, OnBad, Record, items, json_values, text_of
from reranker.formats.text import DEEPEST, open_text

_RESULT = {
    "url": "url link href uri resulturl pageurl landingpage address",
    "rank": "rank position pos ranking",
    "score": "score",
    "id": "docno docid documentid corpusid pid passageid id resultid",  # PyTerrier's docid is only a row number
    "title": "title headline",
    "snippet": "snippet description summary passage content abstract",
}
_QUERY = {
    "query_id": "queryid qid topicid topicnumber",
    "query": "query keyword searchterm searchquery querytext q question keywords topic",
    "engine": "engine searchengine",
}
RESULT_NAMES = Names([("url", "id")], **_RESULT)
ROW_NAMES = Names([("url", "id"), ("query", "query_id")], **_RESULT, **_QUERY)
ONE_QUERY_NAMES = Names([("url", "id")], **_RESULT, **_QUERY)
# Marks on a record. Field names are stripped, so none can be taken for these.
EMPTY_PAGE = " empty page"  # it stands for a page with no results
WHOLE_PAGE = " whole page"  # it came in a page, which need not say what the query was


def json_rows(path: Path, on_bad: OnBad) -> Iterator[Located]:
    for where, value in json_values(path, on_bad):
        for place, item in items(where, value):
            try:
                yield from _rows(place, item)
            except (ValueError, TypeError, AttributeError, KeyError) as error:
                why = error if type(error) is ValueError else "this is no result row, and no reply of a known API"
                on_bad(f"{path}, {place}: {why}; mend or remove it")


def result(entry: Any) -> Record:
    """One entry of a page. Its own `engine` or `query`, as SearXNG has, says nothing about the page."""
    if isinstance(entry, str | int) or entry is None:
        return {"url": entry}
    row = RESULT_NAMES.rename(entry)
    return {f"result_{name}" if name in _QUERY else name: value for name, value in row.items()}


def _rows(where: str, value: dict[str, Any]) -> Iterator[Located]:
    if "organic_results" in value or "search_parameters" in value:  # SerpApi
        if "error" in value and "any results" not in value["error"]:
            raise ValueError(f"this reply is an error, not a page ({value['error']})")
        asked = value.get("search_parameters", {})
        query = next((asked[name] for name in ("q", "p", "query", "text", "search_query") if name in asked), "")
        yield from _page(where, {"query": query}, value.get("organic_results", []))
    elif isinstance(value.get("results"), list) and len(value) > 1 and _names_query(value):  # SearXNG and its like
        named = ROW_NAMES.rename(value)
        yield from _page(where, {name: named[name] for name in _QUERY if name in named}, value["results"])
    elif isinstance(value.get("hits"), dict) and isinstance(value["hits"].get("hits"), list):  # OpenSearch
        if value.get("timed_out") or value.get("_shards", {}).get("failed"):
            raise ValueError("this reply is partial: it timed out or a shard failed")
        yield from _page(where, {}, list(map(_hit, value["hits"]["hits"])))
    elif value and all(isinstance(entries, list) for entries in value.values()):
        for query, entries in value.items():
            yield from _page(f"query {query!r}", {"query": query}, entries)
    else:
        yield where, ROW_NAMES.rename(value)


def _names_query(value: dict[str, Any]) -> bool:
    named = ROW_NAMES.rename(value)
    return any(isinstance(named.get(name), str | int) for name in ("query", "query_id"))


def _hit(hit: dict[str, Any]) -> Record:
    """A document's own `rank` or `score` field is not where the search put it."""
    source = RESULT_NAMES.rename(hit.get("_source", {}))
    row = {f"source_{name}" if name in ("rank", "score", "id") else name: value for name, value in source.items()}
    return {"url": hit.get("_id"), **row, "_id": hit.get("_id"), "score": hit.get("_score"), "id": None, "rank": None}


def _page(where: str, about: Record, entries: list[Any]) -> Iterator[Located]:
    about[WHOLE_PAGE] = True
    if not entries:
        yield where, about | {EMPTY_PAGE: True}
    for number, entry in enumerate(entries, 1):
        row = result(entry)
        yield f"{where}, result {number}", (row if "id" in row else {"url": None} | row) | about


def xml_rows(path: Path) -> Iterator[Located]:
    parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
    depth = 0
    with open_text(path) as text:
        try:
            for number, line in enumerate(text, 1):
                if "<!ENTITY" in line:
                    raise ParseError(f"entities are not allowed: line {number}")
                for start in range(0, len(line), 1 << 16):
                    parser.feed(line[start : start + (1 << 16)])
                    for event, element in cast(Iterator[tuple[str, Element]], parser.read_events()):
                        depth += 1 if event == "start" else -1
                        if depth > DEEPEST:
                            raise ParseError(f"it nests deeper than {DEEPEST} levels: line {number}")
                        if event == "end" and _tag(element) == "search_results":
                            yield from _snippets(f"line {number}", element)
                            element.clear()
            parser.close()
        except ParseError as error:
            raise InputError(f"{path} is not readable XML ({error}): mend it") from None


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
        yield from _page(where, {"query_id": query.get("id"), "query": query.text, "engine": engine.get("id")}, entries)
