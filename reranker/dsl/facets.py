"""Adds up aggregations that no one request can compute: over several clusters, or over fields of different names."""

from collections.abc import Callable, Sequence
from typing import Any

from reranker.dsl.grammar import Json, as_list
from reranker.errors import InputError

_ONE_BUCKET = {"filter", "missing", "nested", "reverse_nested", "global"}
_BUCKETS = {"terms", "range", "date_range", "ip_range", "filters", "histogram", "date_histogram"}
_METRICS = {"min", "max", "sum", "value_count", "stats", "avg"}
_FEWEST_TERMS = 1000  # asked of each part, so that a field with fewer values is counted exactly


def for_each_part(aggs: Json) -> Json:
    """What to ask each part, so that `add_up` has all that it needs."""
    asked = {}
    for name, aggregation in aggs.items():
        kind, options, inner = _parse(aggregation)
        if kind == "terms":
            _term_order(options)
            size = max(2 * int(options.get("size", 10)), _FEWEST_TERMS)
            options = {own: value for own, value in options.items() if own != "shard_size"} | {"size": size}
        if kind.endswith("histogram") and "order" in options:
            raise _refusal("order")
        if kind in _BUCKETS and options.get("min_doc_count", 0) > 1:
            options = options | {"min_doc_count": 1}
        asked[name] = {"stats" if kind == "avg" else kind: options}
        asked[name] |= {"aggs": for_each_part(inner)} if inner else {}
        asked[name] |= {"meta": aggregation["meta"]} if "meta" in aggregation else {}
    return asked


def add_up(aggs: Json, parts: Sequence[Json]) -> Json:
    """The aggregations of all parts together. Their names may start with a type, as under `typed_keys`."""
    total = {}
    for name, aggregation in aggs.items():
        found = [(key, part[key]) for part in parts for key in part if name in (key, key.partition("#")[2])]
        if not found:
            continue
        kind, options, inner = _parse(aggregation)
        replies = [reply for _, reply in found]
        key = max(found, key=lambda pair: bool(pair[1].get("buckets")))[0]  # an unmapped field has another type
        if kind in _METRICS:
            total[key.replace("stats#", f"{kind}#")] = _metric(kind, replies)
        elif kind in _ONE_BUCKET:
            total[key] = _bucket(replies, inner)
        else:
            total[key] = _buckets(kind, options, replies, inner)
    return total


def _parse(aggregation: Any) -> tuple[str, Json, Json]:
    kinds = aggregation.keys() - {"aggs", "aggregations", "meta"} if isinstance(aggregation, dict) else ()
    if len(kinds) != 1 or not isinstance(aggregation[min(kinds)], dict):
        raise InputError("each of [aggs] must have one type, with an object of options")
    kind = min(kinds)
    if kind not in _ONE_BUCKET | _BUCKETS | _METRICS:
        raise _refusal(kind)
    return kind, aggregation[kind], aggregation.get("aggs") or aggregation.get("aggregations") or {}


def _refusal(name: str) -> InputError:
    return InputError(
        f"[{name}] in [aggs] cannot be added up over several clusters, or over fields with different names: "
        "search those engines one at a time"
    )


def _metric(kind: str, replies: list[Json]) -> Json:
    if kind in ("min", "max"):
        valued = [reply for reply in replies if reply["value"] is not None] or replies[:1]
        return (min if kind == "min" else max)(valued, key=lambda reply: reply["value"] or 0)
    meta = {"meta": replies[0]["meta"]} if "meta" in replies[0] else {}
    if kind in ("sum", "value_count"):
        return meta | {"value": sum(reply["value"] for reply in replies)}
    valued = [reply for reply in replies if reply["count"]]
    count, total = sum(reply["count"] for reply in valued), sum(reply["sum"] for reply in valued)
    mean = total / count if count else None
    if kind == "avg":
        return meta | {"value": mean}
    least = min((reply["min"] for reply in valued), default=None)
    most = max((reply["max"] for reply in valued), default=None)
    return meta | {"count": count, "min": least, "max": most, "avg": mean, "sum": total}


def _bucket(copies: list[Json], inner: Json) -> Json:
    own = {key: value for key, value in copies[0].items() if key not in inner and key.partition("#")[2] not in inner}
    return own | {"doc_count": sum(copy["doc_count"] for copy in copies)} | add_up(inner, copies)


def _buckets(kind: str, options: Json, replies: list[Json], inner: Json) -> Json:
    copies: dict[Any, list[Json]] = {}
    is_keyed = isinstance(replies[0]["buckets"], dict)
    for reply in replies:
        for place, bucket in reply["buckets"].items() if is_keyed else enumerate(reply["buckets"]):
            copies.setdefault(place if is_keyed else bucket.get("key", place), []).append(bucket)
    added = {key: _bucket(own, inner) for key, own in copies.items()}
    keys = [key for key in added if added[key]["doc_count"] >= options.get("min_doc_count", 0)]
    if kind.endswith("histogram"):
        keys.sort(key=lambda key: added[key]["key"])
    total = replies[0] | {"buckets": {key: added[key] for key in keys} if is_keyed else [added[key] for key in keys]}
    return _top_terms(total, options, replies) if kind == "terms" else total


def _top_terms(total: Json, options: Json, replies: list[Json]) -> Json:
    buckets, size = total["buckets"], int(options.get("size", 10))
    for key, is_descending in reversed(_term_order(options)):
        buckets.sort(key=key, reverse=is_descending)
    others = sum(reply.get("sum_other_doc_count", 0) for reply in replies)
    cut = [reply for reply in replies if reply.get("sum_other_doc_count") and reply["buckets"]]
    error = sum(reply["buckets"][-1]["doc_count"] for reply in cut)
    error += sum(reply.get("doc_count_error_upper_bound", 0) for reply in replies)
    return total | {
        "doc_count_error_upper_bound": error,
        "sum_other_doc_count": others + sum(bucket["doc_count"] for bucket in buckets[size:]),
        "buckets": buckets[:size],
    }


def _term_order(options: Json) -> list[tuple[Callable[[Json], Any], bool]]:
    keys: dict[str, Callable[[Json], Any]] = {
        "_count": lambda bucket: bucket["doc_count"],
        "_key": lambda bucket: (isinstance(bucket["key"], str), bucket["key"]),
    }
    order = []
    for criterion in [*as_list(options.get("order", {"_count": "desc"})), {"_key": "asc"}]:
        if not isinstance(criterion, dict) or not criterion.keys() <= keys.keys():
            raise _refusal("order")
        order += [(keys[name], str(direction).lower() == "desc") for name, direction in criterion.items()]
    return order
