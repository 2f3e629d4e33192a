"""Puts filters where they hold. Around a vector search they come too late, and `hybrid` must be outermost."""

from typing import Any

from reranker.dsl.grammar import VECTOR_QUERIES, Json, Walker, as_list, has_key, is_elastic_knn
from reranker.errors import InputError

_DEFAULT_SIZE = 10


def filtered(query: Json, filters: list[Json]) -> Json:
    """The query with the filters around it, or around each part of a `hybrid` query."""
    if not filters:
        return query
    hybrid = query.get("hybrid")
    if isinstance(hybrid, dict) and len(query) == 1:
        return {"hybrid": hybrid | {"queries": [filtered(part, filters) for part in as_list(hybrid.get("queries"))]}}
    check_hybrid(query)
    return {"bool": {"must": query, "filter": filters}}


def check_hybrid(query: Json) -> None:
    """For a query that will be filtered, by us or by an alias."""
    if query.keys() != {"hybrid"} and has_key(query, {"hybrid"}):
        _NoHybrid().query(query)


def with_k(query: Json, size: int) -> Any:
    """Elasticsearch's `knn` query takes `k` from the request's size, which is 0 in our request for the facets."""
    return _ExplicitK(size or _DEFAULT_SIZE).query(query) if has_key(query, {"knn"}) else query


def with_vector_filters(query: Any, filters: list[Json]) -> Any:
    """The query, or list of queries, with the filters inside each vector search, so that all `k` neighbours pass."""
    return _VectorFilters(filters).query(query) if query and filters else query


def with_section_filters(body: Json, filters: list[Json]) -> Json:
    """Elasticsearch's `knn` and `retriever` stand beside the query, so its filters do not reach them."""
    if not filters or body.keys().isdisjoint(("knn", "retriever", "sub_searches")):
        return body
    if "sub_searches" in body:
        raise InputError("[sub_searches] cannot be filtered: use [retriever]")
    if has_key(body.get("collapse"), {"inner_hits"}):  # the cluster finds those by the query alone
        raise InputError("[inner_hits] of [collapse] cannot be filtered beside [knn] or [retriever]: use a knn query")
    if "knn" in body:
        body = body | {"knn": _knn_searches(body["knn"], filters)}
    if "retriever" in body:
        body = body | {"retriever": _retriever(body["retriever"], filters)}
    return body


class _NoHybrid(Walker):
    """OpenSearch 3 keeps only the first filter around a `hybrid` query, which may be the caller's and not ours."""

    def clause(self, name: str, body: Any) -> Any:
        if name == "hybrid":
            raise InputError("[hybrid] inside another query cannot be filtered: make it the outermost query")
        return body


class _ExplicitK(Walker):
    def __init__(self, k: int) -> None:
        self._k = k

    def clause(self, name: str, body: Any) -> Any:
        if not is_elastic_knn(name, body):
            return body
        most = body.get("num_candidates")
        return {"k": min(self._k, most) if isinstance(most, int) else self._k} | body


class _VectorFilters(Walker):
    def __init__(self, filters: list[Json]) -> None:
        self._filters = filters

    def clause(self, name: str, body: Any) -> Any:
        if is_elastic_knn(name, body):
            return _with_filter(body, self._filters)
        if name in VECTOR_QUERIES and isinstance(body, dict):
            return {field: _with_filter(options, self._filters) for field, options in body.items()}
        return body


def _with_filter(options: Any, filters: list[Json]) -> Any:
    if not isinstance(options, dict):
        return options
    return options | {"filter": {"bool": {"filter": [*as_list(options.get("filter")), *filters]}}}


def _section(options: Json, filters: list[Json]) -> Any:
    """A search that stands beside the query. Its own queries may be vector searches too."""
    queries = {slot: with_vector_filters(options[slot], filters) for slot in ("query", "filter") if slot in options}
    return _with_filter(options | queries, filters)


def _knn_searches(given: Any, filters: list[Json]) -> list[Json]:
    """With an empty list there would be no place for the filters, and the cluster would match every document."""
    searches = as_list(given)
    if not searches or not all(isinstance(search, dict) for search in searches):
        raise InputError("[knn] holds no vector search: give one, or remove it")
    return [_section(search, filters) for search in searches]


def _retriever(retriever: Any, filters: list[Json]) -> Json:
    match retriever:
        case {"standard": dict(options)} if len(retriever) == 1:
            return {"standard": _section({"query": {"match_all": {}}} | options, filters)}
        case {"knn": dict(options)} if len(retriever) == 1:
            return {"knn": _section(options, filters)}
        case {"rrf": {"retrievers": list(parts)} as options} if len(retriever) == 1:
            return {"rrf": {**options, "retrievers": [_retriever(part, filters) for part in parts]}}
    raise InputError("this [retriever] cannot be filtered: use standard, knn or rrf")
