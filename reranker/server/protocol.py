"""OpenSearch's search request, read into a `SearchRequest`. The DSL itself is left to the cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from reranker.config import convert
from reranker.dsl.grammar import Json, as_list, without
from reranker.dsl.lookups import unwrapped
from reranker.engines.request import WINDOW, SearchRequest
from reranker.errors import InputError
from reranker.formats.text import decode_json
from reranker.server.params import (
    HINTS,
    as_text,
    flag,
    open_indices,
    take_body_params,
    take_cluster_params,
    take_query_string,
)
from reranker.server.refusals import malformed

MOST_SEARCHES = 100  # in one _msearch
_FLAGS = {
    "typed_keys": False, "rest_total_hits_as_int": False, "ignore_unavailable": False, "allow_no_indices": True,
    "allow_partial_search_results": True,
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
    may_have_wrapper = b"wrapper" in data or b"\\u" in data  # an escape can spell the name
    checked: Json = unwrapped(body) if may_have_wrapper else body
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
    params = {name: as_text(value) for name, value in given.items() if name not in HINTS}
    flags = {name: flag(name, params.pop(name)) if name in params else default for name, default in _FLAGS.items()}
    url_params = take_cluster_params(params)
    indices = open_indices(indices, params.pop("expand_wildcards", "open"))
    raw = raw | take_body_params(params, raw) if params else raw
    body = _checked_body(raw)
    rest = without(raw, _Body.__struct_encode_fields__)
    other_ext = without(body.ext, {"fusion"})
    if other_ext:
        rest["ext"] = other_ext
    fusion = convert(body.ext["fusion"], _Fusion, "[ext.fusion]") if "fusion" in body.ext else _Fusion()
    query_string = take_query_string(params)
    query = _query(body, rest, params.pop("text", fusion.text), query_string)
    if params:
        raise InputError(f"the request has a parameter that is not known: [{min(params)}]")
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
        pit=body.pit,
        total_as_int=flags["rest_total_hits_as_int"],
        allow_partial=flags["allow_partial_search_results"],
        allow_no_indices=flags["allow_no_indices"],
    )


def _checked_body(raw: Json) -> _Body:
    """Refuses what the cluster would refuse, in the parts that do not reach it as they were sent."""
    for name, value in raw.items():
        if value is None:
            raise malformed(f"[{name}] is null: give it a value, or remove it")
        if name in _EMPTY and value == _EMPTY[name]:
            raise InputError(f"[{name}] is empty: fill it in, or remove it")
    try:
        msgspec.convert(raw, _StrictParts)
        body = msgspec.convert(raw, _Body, strict=False)
    except msgspec.ValidationError as error:
        raise malformed(f"the request is not valid: {error}") from None
    if body.start < 0 or body.size < 0:
        raise InputError("[from] and [size] cannot be negative")
    return body


def _query(body: _Body, rest: Json, text: str | None, query_string: Json | None) -> str | Json | None:
    if text is not None and (query_string or body.query):
        raise InputError("the request has [text] as well as [q] or [query]: send one")
    if query_string:  # as on the cluster, it replaces the body's query
        return _as_words(query_string)
    if text is not None or body.query:
        return body.query or text
    if "knn" in rest or "retriever" in rest:
        return None
    only_suggests = rest.get("suggest") and not (body.aggs or body.aggregations)
    return {"match_none": {}} if only_suggests else _EVERYTHING


def _as_words(query_string: Json) -> str | Json:
    """`q` for the engines that do not run it as syntax."""
    text: str = query_string["query"]
    if not text.strip():
        return {"match_none": {}}
    options = {}
    if "default_field" in query_string:
        options["fields"] = [query_string["default_field"]]
    if "default_operator" in query_string:
        options["operator"] = query_string["default_operator"]
    return {"multi_match": {"query": text, "lenient": True, **options}} if options else text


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


def _seconds(timeout: str | int) -> float:
    if timeout in (-1, "-1"):
        return float("inf")
    if timeout in (0, "0"):
        return _SHORTEST_TIMEOUT
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]+)", str(timeout).strip().lower())
    if not match or match[2] not in _UNITS:
        raise InputError(f"cannot read [timeout] {timeout!r}: write it as 500ms or 2s")
    return max(float(match[1]) * _UNITS[match[2]], _SHORTEST_TIMEOUT)
