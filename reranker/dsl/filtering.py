"""Puts filters where they hold. Around a vector search they come too late, and `hybrid` must be outermost."""

from typing import Any

from reranker.dsl.grammar import Json, as_list, has_key, is_elastic_knn
from reranker.errors import InputError

_VECTOR_QUERIES = {"knn", "neural"}
_HOLD_QUERIES = {"must", "should", "filter", "queries", "query", "positive", "organic"}


def filtered(query: Json, filters: list[Json]) -> Json:
    """The query with the filters around it, or around each part of a `hybrid` query."""
    if not filters:
        return query
    hybrid = query.get("hybrid")
    if isinstance(hybrid, dict) and len(query) == 1:
        return {"hybrid": hybrid | {"queries": [filtered(part, filters) for part in as_list(hybrid.get("queries"))]}}
    if has_key(query, {"hybrid"}) and _has_hybrid(query):
        raise InputError("[hybrid] inside another query cannot be filtered: make it the outermost query")
    return {"bool": {"must": query, "filter": filters}}


def with_vector_filters(query: Any, filters: list[Json]) -> Any:
    """The query with the filters inside each vector search, so that all `k` neighbours pass them."""
    if isinstance(query, list):
        return [with_vector_filters(part, filters) for part in query]
    if not filters or not isinstance(query, dict):
        return query
    return {name: _clause(name, body, filters) for name, body in query.items()}


def with_section_filters(body: Json, filters: list[Json]) -> Json:
    """Elasticsearch's `knn` and `retriever` stand beside the query, so its filters do not reach them."""
    if filters and "knn" in body:
        body = body | {"knn": [_with_filter(search, filters) for search in as_list(body["knn"])]}
    if filters and "retriever" in body:
        body = body | {"retriever": _retriever(body["retriever"], filters)}
    if filters and "sub_searches" in body:
        raise InputError("[sub_searches] cannot be filtered: use [retriever]")
    return body


def _has_hybrid(query: Any) -> bool:
    clauses = [(name, body) for part in as_list(query) if isinstance(part, dict) for name, body in part.items()]
    inner = (body[slot] for _, body in clauses if isinstance(body, dict) for slot in _HOLD_QUERIES & body.keys())
    return any(name == "hybrid" for name, _ in clauses) or any(map(_has_hybrid, inner))


def _clause(name: str, body: Any, filters: list[Json]) -> Any:
    if not isinstance(body, dict):
        return body
    if is_elastic_knn(name, body):
        return _with_filter(body, filters)
    if name in _VECTOR_QUERIES:
        return {field: _with_filter(options, filters) for field, options in body.items()}
    return body | {slot: with_vector_filters(body[slot], filters) for slot in _HOLD_QUERIES & body.keys()}


def _with_filter(options: Any, filters: list[Json]) -> Any:
    if not isinstance(options, dict):
        return options
    return options | {"filter": {"bool": {"filter": [*as_list(options.get("filter")), *filters]}}}


def _retriever(retriever: Any, filters: list[Json]) -> Json:
    match retriever:
        case {"standard": dict(options)} if len(retriever) == 1:
            query = with_vector_filters(options.get("query", {"match_all": {}}), filters)
            return {"standard": _with_filter(options | {"query": query}, filters)}
        case {"knn": dict(options)} if len(retriever) == 1:
            return {"knn": _with_filter(options, filters)}
        case {"rrf": {"retrievers": list(parts)} as options} if len(retriever) == 1:
            return {"rrf": {**options, "retrievers": [_retriever(part, filters) for part in parts]}}
    raise InputError("this [retriever] cannot be filtered: use standard, knn or rrf")
