"""OpenSearch's URL parameters. A `take_` function removes those that it reads, so that unknown ones are left."""

from typing import Any

from reranker.dsl.grammar import Json, as_list
from reranker.errors import InputError

# These say how to write the reply, or tune how a cluster does the work. They change no result.
REPLY_PARAMS = {"pretty", "human", "error_trace", "filter_path", "format", "source", "source_content_type"}
HINTS = REPLY_PARAMS | {
    "batched_reduce_size", "max_concurrent_shard_requests", "max_concurrent_searches", "pre_filter_shard_size",
    "ccs_minimize_roundtrips", "ignore_throttled", "cancel_after_time_interval",
}  # fmt: skip
_FOR_THE_CLUSTER = {
    "routing", "preference", "search_type", "search_pipeline", "request_cache", "scroll", "phase_took",
    "include_named_queries_score", "verbose_pipeline",
}  # fmt: skip
# These stand for a part of the body.
_SINGLE = {"size", "from", "timeout", "terminate_after", "min_score", "track_total_hits"}
_SWITCHES = {"explain", "track_scores", "version", "seq_no_primary_term"}
_LISTS = {"stored_fields", "docvalue_fields", "stats"}
_QUERY_STRING = {
    "df": "default_field", "default_operator": "default_operator", "analyzer": "analyzer", "lenient": "lenient",
    "analyze_wildcard": "analyze_wildcard",
}  # fmt: skip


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


def take_body_params(params: dict[str, str], given: Json) -> Json:
    """The parts of the body that parameters stand for. `given` is the body that came with them."""
    body = take_source_params(params)
    body |= {name: params.pop(name) or True for name in _SINGLE & params.keys()}
    body |= {name: flag(name, params.pop(name)) for name in _SWITCHES & params.keys()}
    body |= {name: params.pop(name).split(",") for name in _LISTS & params.keys()}
    if "sort" in params:
        pairs = (part.rpartition(":") for part in params.pop("sort").split(","))
        body["sort"] = as_list(given.get("sort")) + [{name: order} if name else order for name, _, order in pairs]
    if "suggest_field" in params:
        body["suggest"] = _take_suggester(params)
    return body


def _take_suggester(params: dict[str, str]) -> Json:
    field = params.pop("suggest_field")
    options = {"field": field, "size": params.pop("suggest_size", ""), "suggest_mode": params.pop("suggest_mode", "")}
    text = params.pop("suggest_text", params.get("q"))
    return {field: {"text": text, "term": {name: value for name, value in options.items() if value}}}


def take_cluster_params(params: dict[str, str]) -> dict[str, str]:
    """Those that go to the cluster as they are."""
    return {name: params.pop(name) for name in _FOR_THE_CLUSTER & params.keys()}


def take_query_string(params: dict[str, str]) -> Json | None:
    """`q` and its options, as the body of a `query_string` clause."""
    if "q" not in params:
        return None
    options = {option: params.pop(name) for name, option in _QUERY_STRING.items() if name in params}
    return {"query": params.pop("q"), **options}


def open_indices(indices: str | None, expand_wildcards: str) -> str | None:
    """Only open indices can be searched, so a wildcard that leaves them out matches nothing."""
    states = set(expand_wildcards.split(","))
    if not states <= {"open", "closed", "hidden", "none", "all"}:
        raise InputError("[expand_wildcards] takes open, closed, hidden, none or all")
    if states & {"open", "all"}:
        return indices
    return ",".join(part for part in (indices or "*").split(",") if "*" not in part and part != "_all") or "-*"
