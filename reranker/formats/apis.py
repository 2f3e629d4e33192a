"""Saved replies of web search APIs: how to know each, and where it keeps its query and its results."""

from typing import Any, NamedTuple

from reranker.formats.names import Record


class Reply(NamedTuple):
    query: str  # empty if the reply does not say
    entries: list[Any]


def read_reply(value: Record) -> Reply | None:
    """None if this is no reply of a known API. Raises ValueError for a reply that reports a failure."""
    if "organic_results" in value or "search_parameters" in value:
        return _serpapi(value)
    if "searchParameters" in value:
        return _serper(value)
    if value.get("kind") == "customsearch#search":
        return _google(value)
    if isinstance(value.get("query"), dict) and ("original" in value["query"] or "web" in value):
        return _brave(value)
    if "results" in value and not value.keys().isdisjoint(("requestId", "resolvedSearchType", "response_time")):
        return _exa_or_tavily(value)
    return None


def _serpapi(value: Record) -> Reply:
    if "error" in value and "any results" not in value["error"]:
        raise ValueError(f"this reply is an error, not a page ({value['error']})")
    asked = value.get("search_parameters", {})
    query = next((asked[name] for name in ("q", "p", "query", "text", "search_query") if name in asked), "")
    return Reply(query, value.get("organic_results", []))


def _serper(value: Record) -> Reply:
    asked = value["searchParameters"]
    entries = value["organic"] if "organic" in value else value.get(asked.get("type"), [])  # such as "news"
    skipped = (int(asked.get("page", 1)) - 1) * int(asked.get("num", 10))
    return Reply(asked.get("q", ""), _ranked_from(skipped + 1, entries))


def _google(value: Record) -> Reply:
    """Google's Custom Search. With no results, it has no `items`."""
    asked = value.get("queries", {}).get("request", [{}])[0]
    return Reply(asked.get("searchTerms", ""), _ranked_from(int(asked.get("startIndex", 1)), value.get("items", [])))


def _brave(value: Record) -> Reply:
    """A search of news or videos has its results at the top level."""
    return Reply(value["query"].get("original", ""), (value.get("web") or value).get("results", []))


def _exa_or_tavily(value: Record) -> Reply:
    """Their ids mean nothing to judgments or other engines, so the URL names each result. Exa omits the query."""
    entries = [{"api_id" if name == "id" else name: cell for name, cell in entry.items()} for entry in value["results"]]
    return Reply(value.get("query", ""), entries)


def _ranked_from(first: int, entries: list[Record]) -> list[Record]:
    """A later page goes on where the one before it ended."""
    return [entry | {"rank": rank} for rank, entry in enumerate(entries, first)]
