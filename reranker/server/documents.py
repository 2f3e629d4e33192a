"""The endpoints that read documents by id."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from reranker.cluster.executor import MultiSearchExecutor
from reranker.dsl.grammar import Json, as_list, without
from reranker.engines.engine import Engine
from reranker.errors import ClusterError, InputError, RerankerError, UnknownIndexError
from reranker.search.state import UNAVAILABLE, redacted
from reranker.server.calls import Call, Reply
from reranker.server.params import REPLY_PARAMS, take_source_params
from reranker.server.refusals import Refusal, error_reply, invalid, malformed

MOST_DOCUMENTS = 10_000  # in one _mget
_DOCUMENT_OPTIONS = {"_source", "stored_fields", "routing", "version", "version_type", "preference", "realtime"}


class _Batch(NamedTuple):
    expression: str  # which names the engines
    options: Json
    ids: list[str]


def document(call: Call) -> Reply:
    (found,) = _documents(call, [{"_id": call.path["id"]}])
    if isinstance(found, RerankerError):
        raise found
    return Reply(found, 200 if found["found"] else 404)


def source(call: Call) -> Reply:
    if call.params.get("_source") == "false":
        raise invalid("fetching source cannot be disabled here")
    unsupported = call.params.keys() & {"stored_fields", "version", "version_type"}
    if unsupported:
        raise InputError(f"[{min(unsupported)}] is not supported in reading a source: use [_doc]")
    found = document(call).body
    if "_source" not in found:
        raise Refusal(404, f"Document not found [{found['_index']}]/[{found['_id']}]", "resource_not_found_exception")
    return Reply(found["_source"])


def documents(call: Call) -> Reply:
    unsupported = call.body.keys() - {"docs", "ids"}
    if unsupported:
        raise malformed(f"_mget takes [docs] or [ids], and not [{min(unsupported)}]")
    wanted = [*as_list(call.body.get("docs")), *({"_id": id_} for id_ in as_list(call.body.get("ids")))]
    if not 1 <= len(wanted) <= MOST_DOCUMENTS or not all(isinstance(own, dict) and "_id" in own for own in wanted):
        raise invalid(f"_mget takes from 1 to {MOST_DOCUMENTS:,} documents, each with an _id")
    docs = []
    for asked, found in zip(wanted, _documents(call, wanted), strict=True):
        about = {"_index": asked.get("_index", call.indices), "_id": str(asked["_id"])}
        docs.append(about | {"error": error_reply(found)["error"]} if isinstance(found, RerankerError) else found)
    return Reply({"docs": docs})


def _documents(call: Call, wanted: Sequence[Json]) -> list[Json | RerankerError]:
    """Each from the first engine that has it. Documents that are asked for in the same way share a request."""
    params = without(call.params, REPLY_PARAMS | {"refresh"})
    common = take_source_params(params) | params
    if "stored_fields" in params:
        common["stored_fields"] = params["stored_fields"].split(",")
    batches: dict[str, _Batch] = {}
    places = []
    for asked in wanted:
        options = common | without(asked, {"_index", "_id"})
        unsupported = options.keys() - _DOCUMENT_OPTIONS
        if unsupported:
            raise InputError(f"[{min(unsupported)}] is not supported in reading a document: remove it")
        if "stored_fields" in options:
            options.setdefault("_source", "_source" in as_list(options["stored_fields"]))
        expression, id_ = str(asked.get("_index") or call.indices or ""), str(asked["_id"])
        key = repr((expression, options))
        batches.setdefault(key, _Batch(expression, options, [])).ids.append(id_)
        places.append((key, id_))
    found = {key: _get(call, *batch) for key, batch in batches.items()}
    return [_as_asked(found[key][id_], batches[key].options) for key, id_ in places]


def _as_asked(found: Json | RerankerError, options: Json) -> Json | RerankerError:
    """The version is checked here, because a filtered engine finds its documents by a search."""
    if isinstance(found, RerankerError):
        return found
    if "version" in options and "_version" in found and str(found["_version"]) != str(options["version"]):
        message = f"[{found['_id']}]: version conflict, the current version is [{found['_version']}]"
        return Refusal(409, message, "version_conflict_engine_exception")
    return without(found, {"_source"}) if options.get("_source") is False else found


def _get(call: Call, expression: str, options: Json, ids: list[str]) -> dict[str, Json | RerankerError]:
    if not expression:
        raise invalid("index is missing for a document")
    try:
        engines = call.engines(expression)
    except (UnknownIndexError, ClusterError) as error:
        return dict.fromkeys(ids, error)
    options = without(options, {"version", "version_type"})
    tasks = {engine: (call.caller.clusters[engine.cluster], engine.get(ids, options)) for engine in engines}
    outcomes = MultiSearchExecutor[Engine, Any](call.pipeline.workers, tasks).run(call.started + call.timeout)
    index = min(engines[0].indices) if len(engines) == 1 and len(engines[0].indices) == 1 else expression
    found: dict[str, Any] = {id_: {"_index": index, "_id": id_, "found": False} for id_ in ids}
    for engine in engines:
        outcome = outcomes[engine]
        if isinstance(outcome, ClusterError) and not (engine.is_optional and outcome.type in UNAVAILABLE):
            found = dict.fromkeys(ids, redacted(outcome) if engine.is_filtered else outcome)  # it may be there
    for outcome in (outcomes[engine] for engine in reversed(engines)):
        if not isinstance(outcome, ClusterError):
            found |= outcome
    return found
