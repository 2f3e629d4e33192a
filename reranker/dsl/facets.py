"""Adds up aggregations that no one request can compute: over several clusters, or over fields of different names."""

from collections.abc import Sequence
from functools import partial
from math import inf
from operator import itemgetter
from typing import Any

from reranker.dsl.grammar import Json, as_list, only, without
from reranker.errors import InputError

_ONE_BUCKET = {"filter", "missing", "nested", "reverse_nested", "global"}
_BUCKETS = {"terms", "range", "date_range", "ip_range", "filters", "histogram", "date_histogram"}
_METRICS = {"min", "max", "sum", "value_count", "stats", "avg", "cardinality"}
_ASKED_AS = {"avg": "stats", "cardinality": "terms"}
_MOST_DISTINCT = 10_000  # values that `cardinality` reads of each part
_FEWEST_TERMS = 1000  # asked of each part, so that a field with fewer values is counted exactly


def for_each_part(aggs: Json) -> Json:
    """What to ask each part, so that `add_up` has all that it needs."""
    asked = {}
    for name, aggregation in aggs.items():
        kind, options, inner = _parse(aggregation)
        asked[name] = {_ASKED_AS.get(kind, kind): _part_options(kind, options, inner)} | only(aggregation, {"meta"})
        if inner:
            asked[name]["aggs"] = for_each_part(inner)
    return asked


def for_gaps(aggs: Json, parts: Sequence[Json]) -> Json:
    """The top-level histograms whose parts may lie apart, with bounds that make a cluster list the buckets between."""
    asked = {}
    for name, aggregation in aggs.items():
        kind, options, _ = _parse(aggregation)
        if not kind.endswith("histogram") or _integer(options, "min_doc_count", 0):
            continue
        lists = [reply["buckets"] for _, reply in _named(name, parts) if reply["buckets"]]
        keys = [[bucket["key"] for bucket in (own.values() if isinstance(own, dict) else own)] for own in lists]
        start, end = min(map(max, keys), default=0), max(map(min, keys), default=0)
        if start < end:
            bounded = options | {"extended_bounds": {"min": start, "max": end}}
            asked[name] = aggregation | {kind: bounded}
    return for_each_part(asked)


def add_up(aggs: Json, parts: Sequence[Json]) -> Json:
    """The aggregations of all parts together. Their names may start with a type, as under `typed_keys`."""
    total = {}
    for name, aggregation in aggs.items():
        found = _named(name, parts)
        if not found:
            continue
        kind, options, inner = _parse(aggregation)
        replies = [reply for _, reply in found]
        key = max(found, key=lambda pair: bool(pair[1].get("buckets")))[0]  # an unmapped field has another type
        if kind == "cardinality":
            total[name if key == name else f"{kind}#{name}"] = _cardinality(replies)
        elif kind in _METRICS:
            total[key.replace("stats#", f"{kind}#")] = _metric(kind, replies)
        elif kind in _ONE_BUCKET:
            total[key] = _bucket(replies, inner)
        else:
            total[key] = _buckets(kind, options, replies, inner)
    return total


def _named(name: str, parts: Sequence[Json]) -> list[tuple[str, Json]]:
    """Each part's reply to one aggregation, with its key. A bucket's own fields may have the same name."""
    pairs = (pair for part in parts for pair in part.items() if isinstance(pair[1], dict))
    return [(key, reply) for key, reply in pairs if name in (key, key.partition("#")[2])]


def _part_options(kind: str, options: Json, inner: Json) -> Json:
    if kind == "cardinality":
        return only(options, {"field", "script", "missing"}) | {"size": _MOST_DISTINCT}
    if kind.endswith("histogram") and "order" in options:
        raise _refusal("order")
    if kind == "terms":
        by_metric = any(path not in ("_count", "_key") for path, _ in _term_order(options, inner))
        dropped = {"shard_size", "order"} if by_metric else {"shard_size"}  # a part's own metric says little
        size = max(2 * _integer(options, "size", 10), _FEWEST_TERMS)
        options = without(options, dropped) | {"size": size}
    return options | {"min_doc_count": 1} if _integer(options, "min_doc_count", 0) > 1 else options


def _integer(options: Json, name: str, default: int) -> int:
    try:
        return int(options.get(name, default))
    except (TypeError, ValueError):
        raise InputError(f"[{name}] in [aggs] must be a whole number") from None


def _cardinality(replies: list[Json]) -> Json:
    if any(reply.get("sum_other_doc_count") for reply in replies):
        raise _refusal("cardinality", f" of over {_MOST_DISTINCT:,} values")
    return _meta(replies) | {"value": len({bucket["key"] for reply in replies for bucket in reply["buckets"]})}


def _meta(replies: list[Json]) -> Json:
    return only(replies[0], {"meta"})


def _parse(aggregation: Any) -> tuple[str, Json, Json]:
    kinds = aggregation.keys() - {"aggs", "aggregations", "meta"} if isinstance(aggregation, dict) else ()
    if len(kinds) != 1 or not isinstance(aggregation[min(kinds)], dict):
        raise InputError("each of [aggs] must have one type, with an object of options")
    kind = min(kinds)
    if kind not in _ONE_BUCKET | _BUCKETS | _METRICS:
        raise _refusal(kind)
    inner = aggregation.get("aggs", aggregation.get("aggregations", {}))
    if not isinstance(inner, dict):
        raise InputError("[aggs] must be an object that gives each aggregation a name")
    return kind, aggregation[kind], inner


def _refusal(name: str, detail: str = "") -> InputError:
    return InputError(
        f"[{name}]{detail} in [aggs] cannot be added up over several clusters, or over fields with different names: "
        "search those engines one at a time"
    )


def _metric(kind: str, replies: list[Json]) -> Json:
    if kind in ("min", "max"):
        valued = [reply for reply in replies if reply["value"] is not None] or replies[:1]
        return (min if kind == "min" else max)(valued, key=lambda reply: reply["value"] or 0)
    meta = _meta(replies)
    if kind in ("sum", "value_count"):
        return meta | {"value": sum(reply["value"] for reply in replies)}
    valued = [reply for reply in replies if reply["count"]]
    count, total = sum(reply["count"] for reply in valued), sum(reply["sum"] for reply in valued)
    mean = total / count if count else None
    if kind == "avg":
        return meta | {"value": mean}
    stats = meta | {"count": count, "min": None, "max": None, "avg": mean, "sum": total}
    for name, choose in (("min", min), ("max", max)) if valued else ():
        reply = choose(valued, key=itemgetter(name))
        stats |= only(reply, {name, f"{name}_as_string"})
    return stats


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
    keys = [key for key in added if added[key]["doc_count"] >= _integer(options, "min_doc_count", 0)]
    if kind.endswith("histogram"):
        keys.sort(key=lambda key: added[key]["key"])
    total = replies[0] | {"buckets": {key: added[key] for key in keys} if is_keyed else [added[key] for key in keys]}
    return _top_terms(total, options, replies, inner) if kind == "terms" else total


def _top_terms(total: Json, options: Json, replies: list[Json], inner: Json) -> Json:
    buckets, size = total["buckets"], _integer(options, "size", 10)
    for path, is_descending in reversed(_term_order(options, inner)):
        buckets.sort(key=partial(_sort_value, path, is_descending), reverse=is_descending)
    others = sum(reply.get("sum_other_doc_count", 0) for reply in replies)
    cut = [reply for reply in replies if reply.get("sum_other_doc_count") and reply["buckets"]]
    error = sum(reply["buckets"][-1]["doc_count"] for reply in cut)
    error += sum(reply.get("doc_count_error_upper_bound", 0) for reply in replies)
    return total | {
        "doc_count_error_upper_bound": error,
        "sum_other_doc_count": others + sum(bucket["doc_count"] for bucket in buckets[size:]),
        "buckets": buckets[:size],
    }


def _term_order(options: Json, inner: Json) -> list[tuple[str, bool]]:
    """Each criterion, and whether it is descending. It is the count, the key, or a metric directly inside."""
    order = []
    for criterion in [*as_list(options.get("order", {"_count": "desc"})), {"_key": "asc"}]:
        if not isinstance(criterion, dict) or not all(_can_order(path, inner) for path in criterion):
            raise _refusal("order")
        order += [(path, str(direction).lower() == "desc") for path, direction in criterion.items()]
    return order


def _can_order(path: str, inner: Json) -> bool:
    name, _, value = path.partition(".")
    if name not in inner:
        return path in ("_count", "_key")
    kind = _parse(inner[name])[0]
    return kind in _METRICS and value in (("count", "min", "max", "avg", "sum") if kind == "stats" else ("", "value"))


def _sort_value(path: str, is_descending: bool, bucket: Json) -> Any:
    if path == "_count":
        return bucket["doc_count"]
    if path == "_key":
        return isinstance(bucket["key"], str), bucket["key"]
    name, _, value = path.partition(".")
    number = _named(name, [bucket])[0][1][value or "value"]
    last = -inf if is_descending else inf
    return last if number is None else number
