"""The endpoints that read documents by id."""

from collections.abc import Sequence
from typing import Any

from reranker.cluster.executor import MultiSearchExecutor
from reranker.dsl.grammar import Json, as_list
from reranker.engines.engine import Engine
from reranker.errors import ClusterError, InputError, RerankerError, UnknownIndexError
from reranker.search.state import UNAVAILABLE, redacted
from reranker.server.calls import Call, Reply
from reranker.server.protocol import REPLY_PARAMS, take_source_params
from reranker.server.replies import Refusal, error_reply

MOST_DOCUMENTS = 10_000  # in one _mget
_DOCUMENT_OPTIONS = {"_source", "stored_fields", "routing", "version", "version_type", "preference", "realtime"}


def document(call: Call) -> Reply:
    (found,) = _documents(call, [{"_id": call.path["id"]}])
    if isinstance(found, RerankerError):
        raise found
    return Reply(found, 200 if found["found"] else 404)


def source(call: Call) -> Reply:
    if call.params.get("_source") == "false":
        raise Refusal(400, "fetching source cannot be disabled here", "action_request_validation_exception")
    for name in call.params.keys() & {"stored_fields", "version", "version_type"}:
        raise InputError(f"[{name}] is not supported in reading a source: use [_doc]")
    found = document(call).body
    if "_source" not in found:
        raise Refusal(404, f"Document not found [{found['_index']}]/[{found['_id']}]", "resource_not_found_exception")
    return Reply(found["_source"])


def documents(call: Call) -> Reply:
    for name in call.body.keys() - {"docs", "ids"}:
        raise Refusal(400, f"_mget takes [docs] or [ids], and not [{name}]", "parsing_exception")
    wanted = [*as_list(call.body.get("docs")), *({"_id": id_} for id_ in as_list(call.body.get("ids")))]
    if not 1 <= len(wanted) <= MOST_DOCUMENTS or not all(isinstance(own, dict) and "_id" in own for own in wanted):
        message = f"_mget takes from 1 to {MOST_DOCUMENTS:,} documents, each with an _id"
        raise Refusal(400, message, "action_request_validation_exception")
    docs = []
    for asked, found in zip(wanted, _documents(call, wanted), strict=True):
        about = {"_index": asked.get("_index", call.indices), "_id": str(asked["_id"])}
        docs.append(about | {"error": error_reply(found)["error"]} if isinstance(found, RerankerError) else found)
    return Reply({"docs": docs})


def _documents(call: Call, wanted: Sequence[Json]) -> list[Json | RerankerError]:
    """Each from the first engine that has it. Documents that are asked for in the same way share a request."""
    params = {name: own for name, own in call.params.items() if name not in (*REPLY_PARAMS, "refresh")}
    common = take_source_params(params) | params
    if "stored_fields" in params:
        common["stored_fields"] = params["stored_fields"].split(",")
    batches: dict[str, tuple[str, Json, list[str]]] = {}
    places = []
    for asked in wanted:
        options = common | {name: own for name, own in asked.items() if name not in ("_index", "_id")}
        for name in options.keys() - _DOCUMENT_OPTIONS:
            raise InputError(f"[{name}] is not supported in reading a document: remove it")
        if "stored_fields" in options:
            options.setdefault("_source", "_source" in as_list(options["stored_fields"]))
        expression, id_ = str(asked.get("_index") or call.indices or ""), str(asked["_id"])
        batch = repr((expression, options))
        batches.setdefault(batch, (expression, options, []))[2].append(id_)
        places.append((batch, id_))
    found = {batch: _batch(call, *arguments) for batch, arguments in batches.items()}
    return [_as_asked(found[batch][id_], batches[batch][1]) for batch, id_ in places]


def _as_asked(found: Json | RerankerError, options: Json) -> Json | RerankerError:
    """The version is checked here, because a filtered engine finds its documents by a search."""
    if isinstance(found, RerankerError):
        return found
    if "version" in options and "_version" in found and str(found["_version"]) != str(options["version"]):
        message = f"[{found['_id']}]: version conflict, the current version is [{found['_version']}]"
        return Refusal(409, message, "version_conflict_engine_exception")
    return {name: own for name, own in found.items() if name != "_source" or options.get("_source") is not False}


def _batch(call: Call, expression: str, options: Json, ids: list[str]) -> dict[str, Json | RerankerError]:
    if not expression:
        raise Refusal(400, "index is missing for a document", "action_request_validation_exception")
    try:
        engines = call.engines(expression)
    except (UnknownIndexError, ClusterError) as error:
        return dict.fromkeys(ids, error)
    options = {name: own for name, own in options.items() if name not in ("version", "version_type")}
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
