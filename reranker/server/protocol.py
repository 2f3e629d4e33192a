"""OpenSearch's search request, read into arguments for `Reranker.search`. What cannot be honoured is refused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from reranker.config import convert
from reranker.engines.live import WINDOW
from reranker.engines.query import Json
from reranker.errors import InputError
from reranker.formats.text import decode_json

LARGEST_PAGE = 1000
MOST_SEARCHES = 100  # in one _msearch
_NO_ANSWER = {
    "sort", "scroll", "collapse", "search_after", "pit", "slice", "rescore", "min_score", "indices_boost", "suggest",
    "terminate_after", "profile",
}  # fmt: skip
# Stock clients add these. They tune how a cluster does the work, and cannot change a fused list.
_HINTS = {
    "pretty", "human", "error_trace", "request_cache", "batched_reduce_size", "max_concurrent_shard_requests",
    "max_concurrent_searches", "pre_filter_shard_size", "ccs_minimize_roundtrips", "ignore_throttled", "preference",
    "allow_no_indices", "track_scores",
}  # fmt: skip
_ONLY = {"search_type": ("query_then_fetch",), "expand_wildcards": ("open",), "format": ("json",)}
_FLAGS = ("typed_keys", "rest_total_hits_as_int", "ignore_unavailable", "allow_partial_search_results")
_UNITS = {"nanos": 1e-9, "micros": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class _Fusion(Struct, forbid_unknown_fields=True):
    method: str | None = None
    weights: Json | None = None
    depth: Annotated[int, Meta(ge=1, le=WINDOW)] | None = None
    filter: Json | list[Json] | None = None
    params: Json | None = None


class _Ext(Struct, forbid_unknown_fields=True):
    fusion: _Fusion = field(default_factory=_Fusion)


class _Body(Struct, forbid_unknown_fields=True):
    query: Json | None = None
    size: Annotated[int, Meta(ge=0, le=LARGEST_PAGE)] = 10
    start: Annotated[int, Meta(ge=0)] = field(name="from", default=0)
    source: Any = field(name="_source", default=True)
    highlight: Json | None = None
    post_filter: Json | None = None
    aggs: Json | None = None
    aggregations: Json | None = None
    timeout: str | None = None
    explain: bool = False
    track_total_hits: bool | int = True
    track_scores: bool = True
    ext: _Ext = field(default_factory=_Ext)


@dataclass(frozen=True)
class SearchRequest:
    arguments: Json
    explain: bool = False
    has_total: bool = True
    total_as_int: bool = False
    ignore_unavailable: bool = False
    allow_partial: bool = True


def parse_json(data: bytes) -> Json:
    try:
        body = decode_json(data) if data.strip() else {}
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise InputError("the body must be a JSON object")
    return body


def parse_msearch(data: bytes) -> list[tuple[Json, Json]]:
    """Each search's header and body. A header may be an empty line."""
    lines = data.rstrip().split(b"\n", 2 * MOST_SEARCHES + 1)
    if len(lines) % 2 and not lines[0].strip():
        del lines[0]
    if not lines or len(lines) % 2 or len(lines) > 2 * MOST_SEARCHES:
        raise InputError(f"_msearch takes from 1 to {MOST_SEARCHES} searches, each a header line and a body line")
    return [(parse_json(header), parse_json(body)) for header, body in zip(lines[::2], lines[1::2], strict=True)]


def parse_search(params: Mapping[str, Any], raw: Json, longest: float) -> SearchRequest:
    """`longest` is the server's own timeout, which a request can only shorten."""
    params = {name: value for name, value in params.items() if name not in _HINTS}
    for name, allowed in _ONLY.items():
        if (value := params.pop(name, allowed[0])) not in (*allowed, list(allowed)):
            raise InputError(f"[{name}={value}] is not supported: remove it")
    flags = {name: _flag(name, params.pop(name)) for name in _FLAGS if name in params}
    text, default_field, operator = (params.pop(name, None) for name in ("q", "df", "default_operator"))
    raw = raw | _source_params(params)
    for name in ("size", "from", "timeout", "explain", "track_total_hits"):
        if name in params:
            value = params.pop(name)
            raw[name] = True if value == "" else value
    for name in (*params, *raw):
        if name in _NO_ANSWER and raw.get(name) is not False:
            raise InputError(f"[{name}] has no right answer under rank fusion: remove it")
        if name in params or name not in (*_Body.__struct_encode_fields__, *_NO_ANSWER):
            raise InputError(f"[{name}] is not supported by the fusion wrapper: remove it")
    fusion = convert(raw.pop("ext", {}), _Ext, "[ext]").fusion
    try:
        body = msgspec.convert({n: v for n, v in raw.items() if n not in _NO_ANSWER}, _Body, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the request is not valid: {error}") from None
    if text is not None and body.query:
        raise InputError("the request has both [q] and [query]: send one")
    query: Any = text if text is not None else body.query or {"match_all": {}}
    if default_field or operator:
        if text is None:
            raise InputError("[df] and [default_operator] apply to [q]: remove them")
        options = ({"fields": [default_field]} if default_field else {}) | ({"operator": operator} if operator else {})
        query = {"multi_match": {"query": text, "lenient": True, **options}}
    arguments = msgspec.structs.asdict(fusion) | {
        "query": query,
        "size": body.size,
        "from_": body.start,
        "timeout": min(_seconds(body.timeout), longest),
        "post_filter": body.post_filter,
        "source": body.source,
        "highlight": body.highlight,
        "aggs": (body.aggs or {}) | (body.aggregations or {}),
        "typed_keys": flags.get("typed_keys", False),
    }
    return SearchRequest(
        arguments,
        body.explain,
        body.track_total_hits not in (False, -1),
        flags.get("rest_total_hits_as_int", False),
        flags.get("ignore_unavailable", False),
        flags.get("allow_partial_search_results", True),
    )


def _flag(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false", ""):
        raise InputError(f"[{name}] must be true or false")
    return str(value).lower() != "false"


def _source_params(params: Json) -> Json:
    names = ("_source", "_source_includes", "_source_excludes")
    given = (params.pop(name, "") for name in names)
    source, includes, excludes = (",".join(map(str, own)) if isinstance(own, list) else str(own) for own in given)
    if source.lower() == "false" or (source.lower() == "true" and not (includes or excludes)):
        return {"_source": source.lower() == "true"}
    includes = includes or ("" if source.lower() == "true" else source)
    lists = {"includes": includes, "excludes": excludes}
    return {"_source": {name: text.split(",") for name, text in lists.items() if text}} if includes or excludes else {}


def _seconds(timeout: str | None) -> float:
    if timeout in (None, "-1"):
        return float("inf")
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]+)", str(timeout).strip().lower())
    if not match or match[2] not in _UNITS or not float(match[1]):
        raise InputError(f"cannot read [timeout] {timeout!r}: write it as 500ms or 2s")
    return float(match[1]) * _UNITS[match[2]]
