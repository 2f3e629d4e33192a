"""Result rows out of JSON: rows, `{query: results}`, and saved replies of search APIs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reranker.formats.apis import read_reply
from reranker.formats.names import Located, Names, Record
from reranker.formats.records import OnBad, is_nested, items, json_values
from reranker.fusion.api import in_run_order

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
_ERRORS = ("error", "detail", "message")  # where APIs say what went wrong
RESULT_NAMES = Names([("url", "id")], _RESULT)
ROW_NAMES = Names([("url", "id"), ("query", "query_id")], _RESULT | _QUERY)
ONE_QUERY_NAMES = Names([("url", "id")], _RESULT | _QUERY)
# Marks on a record. Field names are stripped, so none can be taken for these.
EMPTY_PAGE = " empty page"  # it stands for a page with no results
WHOLE_PAGE = " whole page"  # it came in a page, which need not say what the query was


def json_rows(path: Path, on_bad: OnBad) -> Iterator[Located]:
    for where, value in json_values(path, on_bad):
        for place, item in items(where, value):
            try:
                yield from _rows(place, item)
            except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
                why = error if type(error) is ValueError else "this is neither a result row nor a reply of a known API"
                on_bad(f"{path}, {place}: {why}; fix or remove it")


def result(entry: Any) -> Record:
    """One entry of a page. Its own `engine` or `query`, as SearXNG has, says nothing about the page."""
    if isinstance(entry, str | int) or entry is None:
        return {"url": entry}
    row = RESULT_NAMES.rename(entry)
    return {f"result_{name}" if name in _QUERY else name: value for name, value in row.items()}


def _rows(where: str, value: dict[str, Any]) -> Iterator[Located]:
    reply = read_reply(value)
    if reply:
        yield from page_rows(where, {"query": reply.query}, reply.entries)
    elif isinstance(value.get("hits"), dict) and isinstance(value["hits"].get("hits"), list):  # OpenSearch
        if value.get("timed_out") or value.get("_shards", {}).get("failed"):
            raise ValueError("this reply is partial: it timed out or a shard failed")
        yield from page_rows(where, {}, list(map(_hit, value["hits"]["hits"])))
    elif isinstance(value.get("results"), list) and _names_query(value):  # SearXNG and its like
        named = ROW_NAMES.rename(value)
        yield from page_rows(where, {name: named[name] for name in _QUERY if name in named}, value["results"])
    elif value and all(isinstance(entries, list) for entries in value.values()):
        for query, entries in value.items():
            yield from _listed(query, entries)
    elif is_nested(value) and value.keys().isdisjoint(_ERRORS):  # ranx and pytrec_eval: {query: {document: score}}
        for query, scores in value.items():
            entries = [{"id": doc, "score": score} for doc, score in _by_score(query, scores)]
            yield from page_rows(f"query {query!r}", {"query_id": query}, entries)
    else:
        yield where, _row(value)


def _by_score(query: str, scores: Record) -> list[tuple[str, Any]]:
    try:
        return in_run_order(scores)
    except (TypeError, ValueError):
        raise ValueError(f"a score of query {query!r} is not a number") from None


def _row(value: dict[str, Any]) -> Record:
    row = ROW_NAMES.rename(value)
    if "url" not in row and "id" not in row:
        for name in _ERRORS:
            if name in value:
                raise ValueError(f"this reply is an error, not a page ({str(value[name])[:200]})")
    return row


def _listed(name: str, entries: list[Any]) -> Iterator[Located]:
    """A list under a query's text, or under a word such as "results" if its entries are whole rows."""
    are_rows = entries and all(isinstance(entry, dict) and _names_query(entry) for entry in entries)
    if name in ("results", "rows", "data") and are_rows:
        return ((where, ROW_NAMES.rename(entry)) for where, entry in items(name, entries))
    return page_rows(f"query {name!r}", {"query": name}, entries)


def _names_query(value: dict[str, Any]) -> bool:
    named = ROW_NAMES.rename(value)
    return any(isinstance(named.get(name), str | int) for name in ("query", "query_id"))


def _hit(hit: dict[str, Any]) -> Record:
    """A document's own `rank` or `score` field is not where the search put it."""
    source = RESULT_NAMES.rename(hit.get("_source", {}))
    row = {f"source_{name}" if name in ("rank", "score", "id") else name: value for name, value in source.items()}
    return {"url": hit.get("_id"), **row, "_id": hit.get("_id"), "score": hit.get("_score"), "id": None, "rank": None}


def page_rows(where: str, about: Record, entries: list[Any]) -> Iterator[Located]:
    """The rows of one page. `about` has its query, and perhaps its engine."""
    about[WHOLE_PAGE] = True
    if not entries:
        yield where, about | {EMPTY_PAGE: True}
    for number, entry in enumerate(entries, 1):
        row = result(entry)
        yield f"{where}, result {number}", (row if "id" in row else {"url": None} | row) | about
