"""The endpoints that describe the served indices and the cluster."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from reranker.cluster.connection import path
from reranker.cluster.discovery import url_chunks
from reranker.dsl.grammar import Json, as_list, only
from reranker.dsl.lookups import check_lookups
from reranker.dsl.rename import Renamer
from reranker.engines.engine import Engine
from reranker.engines.live import LiveEngine
from reranker.errors import ClusterError, InputError
from reranker.patterns import matches_any
from reranker.server.calls import Call, Reply

_METADATA_PARAMS = {"flat_settings", "include_defaults", "local", "fields", "include_unmapped", "features"}
# What Elastic's and OpenSearch's Java clients need in a version, for a cluster that will not say.
_VERSION = {
    "build_flavor": "default", "build_type": "unknown", "build_hash": "unknown", "build_date": "1970-01-01T00:00:00Z",
    "build_snapshot": False, "lucene_version": "9.0.0", "minimum_wire_compatibility_version": "7.10.0",
    "minimum_index_compatibility_version": "7.0.0",
}  # fmt: skip
_FIXED_HEALTH = {
    "cluster_name": "reranker", "timed_out": False, "number_of_nodes": 1, "number_of_data_nodes": 1,
    "discovered_master": True, "relocating_shards": 0, "initializing_shards": 0, "delayed_unassigned_shards": 0,
    "unassigned_primary_shards": 0, "number_of_pending_tasks": 0, "number_of_in_flight_fetch": 0,
    "task_max_waiting_in_queue_millis": 0,
}  # fmt: skip


def info(call: Call) -> Reply:
    """Clients read the version to choose their dialect, so it is the cluster's own where that will say."""
    cluster = call.main_cluster
    version = {"number": "8.0.0"} if cluster.is_elastic else {"distribution": "opensearch", "number": "2.19.0"}
    with suppress(ClusterError, KeyError):  # it takes a permission that searching does not
        version = cluster.json("GET", "/", None, call.timeout)["version"]
    about = {"name": "reranker", "cluster_name": "reranker", "cluster_uuid": "_na_", "version": _VERSION | version}
    return Reply(about | {"tagline": "You Know, for Search"})


def cluster_health(call: Call) -> Reply:
    """Of the engines, each as one shard: green if all can be asked, and red if none can."""
    engines = call.engines(with_broken=True)
    responsive = call.pipeline.catalog.responsive(call.timeout)
    active = sum(not engine.problem and engine.cluster in responsive for engine in engines)
    statuses = {0: "red", len(engines): "green"} if engines else {}
    health = {
        "status": statuses.get(active, "yellow"),
        "active_primary_shards": active,
        "active_shards": active,
        "unassigned_shards": len(engines) - active,
        "active_shards_percent_as_number": 100 * active / (len(engines) or 1),
    }
    return Reply(_FIXED_HEALTH | health)


def index(call: Call) -> Reply:
    return Reply(_by_index(call, ""))


def exists(call: Call) -> Reply:
    call.engines()  # which raises the error for a name that is not served
    return Reply({})


def mapping(call: Call) -> Reply:
    return Reply(_by_index(call, "/_mapping"))


def settings(call: Call) -> Reply:
    return Reply(_by_index(call, path("_settings", call.path["name"]) if "name" in call.path else "/_settings"))


def aliases(call: Call) -> Reply:
    found = _by_index(call, "/_alias")
    if "name" not in call.path:
        return Reply(found)
    wanted = ["*" if name == "_all" else name for name in call.path["name"].split(",")]
    kept = {index: {n: v for n, v in own["aliases"].items() if matches_any(wanted, n)} for index, own in found.items()}
    reply: Json = {index: {"aliases": own} for index, own in kept.items() if own}
    missing = [name for name in wanted if "*" not in name and not any(name in own for own in kept.values())]
    if missing:
        return Reply({"error": f"alias [{','.join(missing)}] missing", "status": 404} | reply, 404)
    return Reply(reply)


def field_mapping(call: Call) -> Reply:
    reply = {}
    for engines, part in _ask(call, lambda engine: path("_mapping", "field", _own_fields(engine, call.path["fields"]))):
        for name, about in part.items():
            by_field = _restored_names(engines[0], about["mappings"])
            reply[name] = {"mappings": {field: _field_named(field, own) for field, own in by_field.items()}}
    return Reply(reply)


def _field_named(name: str, about: Json) -> Json:
    return {"full_name": name, "mapping": {name.rpartition(".")[2]: own for own in about["mapping"].values()}}


def field_caps(call: Call) -> Reply:
    unsupported = call.body.keys() - {"fields", "index_filter"}
    if unsupported:
        raise InputError(f"[{min(unsupported)}] is not supported in [_field_caps]: remove it")
    if "index_filter" in call.body:
        _check_index_filter(call)
    fields = call.params.pop("fields", None) or ",".join(map(str, as_list(call.body.get("fields"))))
    parts = list(
        _ask(
            call,
            lambda _: "/_field_caps",
            own_params=lambda engine: {"fields": _own_fields(engine, fields)},
            body=lambda engine: _index_filter(call, engine),
        )
    )
    merged: dict[str, Json] = {}
    for engines, part in parts:
        for name, by_type in _restored_names(engines[0], part["fields"]).items():
            for kind, about in by_type.items():
                known: Any = merged.setdefault(name, {}).setdefault(kind, about | {"indices": []})
                known["indices"] += about.get("indices") or part["indices"]
    for about, *other_types in (by_type.values() for by_type in merged.values()):
        if not other_types:
            del about["indices"]  # they are listed only where types differ
    return Reply({"indices": sorted({index for _, part in parts for index in part["indices"]}), "fields": merged})


def _check_index_filter(call: Call) -> None:
    """The cluster answers it from all of an index's documents, whatever a filter hides."""
    engines = call.engines()
    for engine in engines:
        if engine.is_filtered:
            raise InputError(f"[index_filter] is not allowed here: the engine {engine.name} is filtered")
    check_lookups({"query": call.body["index_filter"]}, lambda index: call.serves_in_full(index, engines))


def _index_filter(call: Call, engine: Engine) -> Json | None:
    query = call.body.get("index_filter")
    if query is None:
        return None
    renamer = _renamer(engine)
    return {"index_filter": renamer.query(query) if renamer else query}


def _by_index(call: Call, endpoint: str) -> Json:
    """The cluster's reply for each index. A filtered engine shows no alias but its own, and no filter."""
    reply: Json = {}
    for engines, part in _ask(call, lambda _: endpoint):
        for name, about in part.items():
            owners = [engine for engine in engines if name in engine.searched_indices]
            if not owners:
                continue
            if "aliases" in about and all(engine.is_filtered for engine in owners):
                served = {engine.target for engine in owners}
                about["aliases"] = {alias: {} for alias in about["aliases"] if alias in served}
            renamer = _renamer(owners[0])
            if renamer and "properties" in about.get("mappings", ()):
                about["mappings"]["properties"] = renamer.restore_source(about["mappings"]["properties"], "properties")
            reply.setdefault(name, about)
    return reply


def _ask(
    call: Call,
    endpoint: Callable[[Engine], str],
    own_params: Callable[[Engine], Json] = lambda _: {},
    body: Callable[[Engine], Json | None] = lambda _: None,
) -> Iterator[tuple[list[Engine], Json]]:
    """The clusters' replies for the engines that the path names, in as few requests as fit in a URL."""
    params = only(call.params, _METADATA_PARAMS)
    groups: dict[object, list[Engine]] = {}
    for engine in call.engines():
        is_apart = engine.settings.rename or "," in engine.target
        groups.setdefault(engine if is_apart else engine.cluster, []).append(engine)
    for engines in groups.values():
        first = engines[0]
        method = "GET" if body(first) is None else "POST"
        for targets in url_chunks(list(dict.fromkeys(engine.target for engine in engines))):
            url, options = path(",".join(targets)) + endpoint(first), params | own_params(first)
            yield engines, call.caller.clusters[first.cluster].json(method, url, body(first), call.timeout, **options)


def _renamer(engine: Engine) -> Renamer | None:
    return engine.renamer if isinstance(engine, LiveEngine) else None


def _own_fields(engine: Engine, fields: str) -> str:
    renamer = _renamer(engine)
    return ",".join(own for pattern in fields.split(",") for own in renamer.fields(pattern)) if renamer else fields


def _restored_names(engine: Engine, by_field: Json) -> Json:
    renamer = _renamer(engine)
    return renamer.restore_names(by_field) if renamer else by_field
