"""OpenSearch's search request, read into a `SearchRequest`. The DSL itself is left to the cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from reranker.config import convert
from reranker.dsl.grammar import Json, as_list
from reranker.dsl.safety import unwrapped
from reranker.engines.request import WINDOW, SearchRequest
from reranker.errors import ClusterError, InputError
from reranker.formats.text import decode_json

MOST_SEARCHES = 100  # in one _msearch
# These say how to write the reply, or tune how a cluster does the work. They change no result.
REPLY_PARAMS = {"pretty", "human", "error_trace", "filter_path", "format", "source", "source_content_type"}
_HINTS = REPLY_PARAMS | {
    "batched_reduce_size", "max_concurrent_shard_requests", "max_concurrent_searches", "pre_filter_shard_size",
    "ccs_minimize_roundtrips", "ignore_throttled", "cancel_after_time_interval",
}  # fmt: skip
_FOR_THE_CLUSTER = {
    "routing", "preference", "search_type", "search_pipeline", "request_cache", "scroll", "phase_took",
    "include_named_queries_score", "verbose_pipeline",
}  # fmt: skip
_FLAGS = {
    "typed_keys": False, "rest_total_hits_as_int": False, "ignore_unavailable": False, "allow_no_indices": True,
    "allow_partial_search_results": True,
}  # fmt: skip
# URL parameters that stand for a part of the body.
_SINGLE = {"size", "from", "timeout", "terminate_after", "min_score", "track_total_hits"}
_SWITCHES = {"explain", "track_scores", "version", "seq_no_primary_term"}
_LISTS = {"stored_fields", "docvalue_fields", "stats"}
_QUERY_STRING = {
    "df": "default_field", "default_operator": "default_operator", "analyzer": "analyzer", "lenient": "lenient",
    "analyze_wildcard": "analyze_wildcard",
}  # fmt: skip
_EMPTY: Json = {"query": {}, "post_filter": {}, "pit": {}, "search_after": [], "sort": ""}  # which are mistakes
_EVERYTHING: Json = {"match_all": {}}
# Seconds. The cluster's timeout is only for each shard's search, so callers may set less than any round trip takes.
_SHORTEST_TIMEOUT = 0.1
_UNITS = {"nanos": 1e-9, "micros": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class _Fusion(Struct, forbid_unknown_fields=True):
    text: str | None = None
    method: str | None = None
    weights: Json | None = None
    depth: Annotated[int, Meta(ge=1, le=WINDOW)] | None = None
    filter: Json | list[Json] | None = None
    params: Json | None = None
    rerank: bool | None = None
    chunks: int = 0


class _Body(Struct):
    """The parts that the wrapper acts on itself. The others pass through."""

    query: Json | None = None
    size: int = 10
    start: int = field(name="from", default=0)
    source: Any = field(name="_source", default=None)
    highlight: Json | None = None
    post_filter: Json | None = None
    aggs: Json | None = None
    aggregations: Json | None = None
    sort: Any = None
    search_after: list[Any] | None = None
    min_score: float | None = None
    timeout: str | int = -1
    explain: bool = False
    track_total_hits: bool | int | None = None
    pit: Json | None = None
    ext: Json = {}


class _StrictParts(Struct):
    """Parts in which the cluster would not see every wrong type, as they reach it only if they are set."""

    explain: bool | Literal["true", "false"] = False
    suggest: Json = {}
    indices_boost: Json | list[Json] = []


@dataclass(frozen=True, slots=True)
class HttpSearch:
    request: SearchRequest
    pit: Json | None = None
    total_as_int: bool = False
    allow_partial: bool = True
    allow_no_indices: bool = True


def parse_json(data: bytes) -> Json:
    try:
        body = decode_json(data) if data.strip() else {}
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise InputError("the body must be a JSON object")
    checked: Json = unwrapped(body) if b"wrapper" in data or b"\\u" in data else body
    return checked


def parse_msearch(data: bytes) -> list[tuple[Json, bytes]]:
    """Each search's header and body. A header may be an empty line."""
    lines = data.rstrip().split(b"\n", 2 * MOST_SEARCHES + 1)
    if len(lines) % 2 and not lines[0].strip():
        del lines[0]
    if not lines or len(lines) % 2 or len(lines) > 2 * MOST_SEARCHES:
        raise InputError(f"_msearch takes from 1 to {MOST_SEARCHES} searches, each a header line and a body line")
    return [(parse_json(header), body) for header, body in zip(lines[::2], lines[1::2], strict=True)]


def parse_search(indices: str | None, given: Mapping[str, Any], raw: Json, longest: float) -> HttpSearch:
    """`longest` is the server's own timeout, which a request can only shorten."""
    params = {name: as_text(value) for name, value in given.items() if name not in _HINTS}
    flags = {name: flag(name, params.pop(name)) if name in params else default for name, default in _FLAGS.items()}
    url_params = {name: params.pop(name) for name in _FOR_THE_CLUSTER & params.keys()}
    indices = open_indices(indices, params.pop("expand_wildcards", "open"))
    raw = raw | _body_params(params, raw) if params else raw
    body = _checked_body(raw)
    rest = {name: value for name, value in raw.items() if name not in _Body.__struct_encode_fields__}
    other_ext = {name: value for name, value in body.ext.items() if name != "fusion"}
    if other_ext:
        rest["ext"] = other_ext
    fusion = convert(body.ext["fusion"], _Fusion, "[ext.fusion]") if "fusion" in body.ext else _Fusion()
    query, query_string = _query(params, body, rest, fusion.text)
    for name in params:
        raise InputError(f"the request has a parameter that is not known: [{name}]")
    request = SearchRequest(
        query,
        body.size,
        body.start,
        indices=indices,
        method=fusion.method,
        weights=fusion.weights,
        depth=fusion.depth,
        timeout=min(_seconds(body.timeout), longest),
        filter=fusion.filter,
        params=fusion.params,
        source=_default_source(rest) if body.source is None else body.source,
        post_filter=body.post_filter,
        highlight=body.highlight,
        aggs=(body.aggs or {}) | (body.aggregations or {}),
        typed_keys=flags["typed_keys"],
        sort=body.sort,
        search_after=body.search_after,
        min_score=body.min_score,
        track_total_hits=_tracking(body.track_total_hits, flags["rest_total_hits_as_int"]),
        ignore_unavailable=flags["ignore_unavailable"],
        explain=body.explain,
        chunks=fusion.chunks,
        rerank=fusion.rerank,
        body=rest,
        url_params=url_params,
        query_string=query_string,
        has_query=query is not _EVERYTHING,
    )
    return HttpSearch(
        request,
        body.pit,
        flags["rest_total_hits_as_int"],
        flags["allow_partial_search_results"],
        flags["allow_no_indices"],
    )


def _checked_body(raw: Json) -> _Body:
    """Refuses what the cluster would refuse, in the parts that do not reach it as they were sent."""
    for name, value in raw.items():
        if value is None:
            raise ClusterError(f"[{name}] is null: give it a value, or remove it", 400, "parsing_exception")
        if name in _EMPTY and value == _EMPTY[name]:
            raise InputError(f"[{name}] is empty: fill it in, or remove it")
    try:
        msgspec.convert(raw, _StrictParts)
        body = msgspec.convert(raw, _Body, strict=False)
    except msgspec.ValidationError as error:
        raise ClusterError(f"the request is not valid: {error}", 400, "parsing_exception") from None
    if body.start < 0 or body.size < 0:
        raise InputError("[from] and [size] cannot be negative")
    return body


def flag(name: str, value: str) -> bool:
    if value.lower() not in ("true", "false", ""):
        raise InputError(f"[{name}] must be true or false")
    return value.lower() != "false"


def as_text(value: Any) -> str:
    """A value of an `_msearch` header, as it would stand in a URL."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def take_source_params(params: dict[str, str]) -> Json:
    source, includes, excludes = (params.pop(f"_source{end}", "") for end in ("", "_includes", "_excludes"))
    if source.lower() == "false" or (source.lower() == "true" and not (includes or excludes)):
        return {"_source": source.lower() == "true"}
    if source.lower() != "true":
        includes = includes or source
    lists = {name: text.split(",") for name, text in (("includes", includes), ("excludes", excludes)) if text}
    return {"_source": lists} if lists else {}


def _body_params(params: dict[str, str], given: Json) -> Json:
    """Takes out the parameters that stand for parts of the body, and returns those parts."""
    body = take_source_params(params)
    body |= {name: params.pop(name) or True for name in _SINGLE & params.keys()}
    body |= {name: flag(name, params.pop(name)) for name in _SWITCHES & params.keys()}
    body |= {name: params.pop(name).split(",") for name in _LISTS & params.keys()}
    if "sort" in params:
        pairs = (part.rpartition(":") for part in params.pop("sort").split(","))
        body["sort"] = as_list(given.get("sort")) + [{name: order} if name else order for name, _, order in pairs]
    if "suggest_field" in params:
        options = {name: params.pop(f"suggest_{name}", None) for name in ("field", "size")}
        options["suggest_mode"] = params.pop("suggest_mode", None)
        text = params.pop("suggest_text", params.get("q"))
        body["suggest"] = {options["field"]: {"text": text, "term": {n: own for n, own in options.items() if own}}}
    return body


def _query(params: dict[str, str], body: _Body, rest: Json, text: str | None) -> tuple[Any, Json | None]:
    """The query, and for `q` the clause that plain live engines run in its place."""
    text, syntax = params.pop("text", text), params.pop("q", None)
    if text is not None and (syntax is not None or body.query):
        raise InputError("the request has [text] as well as [q] or [query]: send one")
    if syntax is not None:  # as on the cluster, it replaces the body's query
        options = {option: params.pop(name) for name, option in _QUERY_STRING.items() if name in params}
        plain = {"fields": [options["default_field"]]} if "default_field" in options else {}
        words = plain | ({"operator": options["default_operator"]} if "default_operator" in options else {})
        query = {"multi_match": {"query": syntax, "lenient": True, **words}} if words else syntax
        return query if syntax.strip() else {"match_none": {}}, {"query": syntax, **options}
    if text is not None or body.query:
        return body.query or text, None
    if "knn" in rest or "retriever" in rest:
        return None, None
    only_suggests = rest.get("suggest") and not (body.aggs or body.aggregations)
    return {"match_none": {}} if only_suggests else _EVERYTHING, None


def _default_source(body: Json) -> bool:
    """A request for other kinds of fields gets no `_source`, unless it asks for that too."""
    if "stored_fields" in body:
        return "_source" in as_list(body["stored_fields"])
    return not body.get("script_fields")


def _tracking(given: bool | int | None, as_int: bool) -> bool | int | None:
    tracking = False if given == -1 else given
    if not as_int or tracking is False:
        return tracking
    if tracking is not None and tracking is not True and tracking != 2**31 - 1:
        raise InputError("[rest_total_hits_as_int] needs an exact total: set [track_total_hits] to true")
    return True


def open_indices(indices: str | None, expand_wildcards: str) -> str | None:
    """Only open indices can be searched, so a wildcard that leaves them out matches nothing."""
    states = set(expand_wildcards.split(","))
    if not states <= {"open", "closed", "hidden", "none", "all"}:
        raise InputError("[expand_wildcards] takes open, closed, hidden, none or all")
    if states & {"open", "all"}:
        return indices
    return ",".join(part for part in (indices or "*").split(",") if "*" not in part and part != "_all") or "-*"


def _seconds(timeout: str | int) -> float:
    if timeout in (-1, "-1"):
        return float("inf")
    if timeout in (0, "0"):
        return _SHORTEST_TIMEOUT
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]+)", str(timeout).strip().lower())
    if not match or match[2] not in _UNITS:
        raise InputError(f"cannot read [timeout] {timeout!r}: write it as 500ms or 2s")
    return max(float(match[1]) * _UNITS[match[2]], _SHORTEST_TIMEOUT)
