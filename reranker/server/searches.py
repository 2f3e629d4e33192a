"""The endpoints that search: `_search` with its templates, scrolls and points in time, and `_count`."""

from contextlib import suppress
from dataclasses import replace
from time import monotonic

from reranker.cluster.messages import encode
from reranker.dsl.grammar import Json, as_list, only, without
from reranker.dsl.lookups import check_lookups
from reranker.engines.request import SearchRequest
from reranker.errors import ClusterError, InputError, SearchError, UnknownIndexError
from reranker.search import exports
from reranker.search.results import Results
from reranker.search.state import SearchState
from reranker.server.calls import Call, Reply
from reranker.server.params import REPLY_PARAMS
from reranker.server.protocol import HttpSearch, parse_json, parse_search
from reranker.server.refusals import invalid, malformed
from reranker.server.replies import search_reply, shards
from reranker.server.tokens import fingerprint

EXPORT_TIMEOUT = 60.0  # seconds for a batch of a scroll, unless the server's own timeout is longer
_MOST_IDS = 100  # to close in one request


def search(call: Call) -> Reply:
    if "scroll" in call.params:
        return _scroll(call, {"indices": call.indices, "params": call.params, "body": call.body})
    asked = parse_search(call.indices, call.params, call.body, call.timeout)
    results = _results(call, asked)
    reply = search_reply(results, monotonic() - call.started, asked.request, asked.total_as_int)
    return Reply(reply | {"pit_id": asked.pit["id"]} if asked.pit else reply)


def count(call: Call) -> Reply:
    unsupported = call.body.keys() - {"query", "ext"}
    if unsupported:
        raise malformed(f"request does not support [{min(unsupported)}]")
    asked = parse_search(call.indices, call.params, call.body | {"size": 0, "track_total_hits": True}, call.timeout)
    results = _results(call, asked)
    return Reply({"count": results.total, "_shards": shards(results), **results.extras})


def search_template(call: Call) -> Reply:
    """The cluster renders the template, and the result is then checked like any other body."""
    template = only(call.body, {"id", "source", "params"})
    rendered = call.main_cluster.json("POST", "/_render/template", template, call.timeout)["template_output"]
    body = parse_json(encode(rendered)) | without(call.body, template)
    return Reply(search(replace(call, body=body)).body | {"status": 200})


def scroll(call: Call) -> Reply:
    state = call.signer.read("scroll", call.caller.id, _scroll_id(call))
    state["params"]["scroll"] = call.body.get("scroll") or call.params.get("scroll") or state["params"]["scroll"]
    state["params"]["rest_total_hits_as_int"] = call.params.get("rest_total_hits_as_int", "false")
    return _scroll(call, state)


def clear_scroll(call: Call) -> Reply:
    freed = 0
    for state in _states(call, "scroll", _scroll_id(call)):
        with suppress(ClusterError):  # it has expired
            freed += exports.clear_scroll(_resume(call, state)[0], exports.Cursor(*state["cursor"]))
    return Reply({"succeeded": True, "num_freed": freed})


def open_pit(call: Call) -> Reply:
    if call.body:
        raise InputError(f"[{min(call.body)}] is not supported in opening a point in time: remove it")
    is_elastic = call.main_cluster.is_elastic
    # Nothing is searched yet, but the engines are chosen as for a search, and every kind takes plain text.
    params = {"ignore_unavailable": call.ignores_unavailable, "text": "any"}
    state: Json = {"indices": call.indices, "params": params, "body": {}}
    started, _ = _resume(call, state)
    pits, reply = exports.open_pits(started, is_elastic, only(call.params, {"keep_alive", "preference", "routing"}))
    if not pits:
        raise UnknownIndexError(f"no such index [{call.indices}]")
    token = call.signer.sign("point in time", call.caller.id, state | _binding(started) | {"pits": pits})
    return Reply(reply | {"id" if is_elastic else "pit_id": token})


def close_pit(call: Call) -> Reply:
    given = as_list(call.body.get("pit_id") or call.body.get("id"))
    for state in _states(call, "point in time", given):
        exports.close_pits(_resume(call, state)[0], call.main_cluster.is_elastic, state["pits"])
    closed = [{"successful": True, "pit_id": token} for token in given]
    return Reply({"pits": closed, "succeeded": True, "num_freed": len(closed)})


def _results(call: Call, asked: HttpSearch) -> Results:
    state = _enter_pit(call, asked) if asked.pit else None
    started = _begin(call, asked.request, state)
    if not (started.engine_set.engines or asked.allow_no_indices):
        raise UnknownIndexError(f"no such index [{call.indices}]")
    try:
        results = _search_pipeline_page(call, started) or call.pipeline.search(started)
    except SearchError as error:
        call.metrics.engines({}, error.errors)
        raise
    call.metrics.engines(results.seconds, results.errors)
    if results.errors and not asked.allow_partial:
        raise SearchError("an engine failed, and [allow_partial_search_results] is false", results.errors, 503)
    return results


def _search_pipeline_page(call: Call, started: SearchState) -> Results | None:
    """A search pipeline can change `from` and `size`, and add or drop hits. On one engine, its page stands."""
    request, stage = started.request, call.pipeline.second_stage
    has_pipeline = "search_pipeline" in request.url_params or "search_pipeline" in request.body
    if not has_pipeline or request.rerank or (stage and stage.applies(started)):
        return None
    return exports.one_page(started)


def _begin(call: Call, request: SearchRequest, state: Json | None = None) -> SearchState:
    """With the `state` of an export, on just the engines that it started with."""
    caller = call.caller
    if state and "engines" in state:
        engines = frozenset(state["engines"])
        caller = replace(caller, readable=engines if caller.readable is None else engines & caller.readable)
    started = call.pipeline.begin(request, caller, call.started, call.cancelled)
    if state and "engines" in state and _binding(started)["fingerprint"] != state["fingerprint"]:
        raise InputError("the engines or their filters have changed since this export began: start it again")
    if not isinstance(request.query, str) or request.options or request.body or request.aggs or request.filters:
        check_lookups(request.whole_body(), lambda index: call.serves_in_full(index, started.engines))
    return started


def _enter_pit(call: Call, asked: HttpSearch) -> Json:
    pit = asked.pit or {}
    if call.indices:
        raise InputError("[indices] cannot be used with point in time")
    state = call.signer.read("point in time", call.caller.id, pit.get("id"))
    asked.request.indices = state["indices"]
    asked.request.ignore_unavailable = state["params"]["ignore_unavailable"]
    asked.request.pits = {name: pit | {"id": own["id"]} for own in state["pits"] for name in own["engines"]}
    return state


def _scroll(call: Call, state: Json) -> Reply:
    started, asked = _resume(call, state)
    if asked.pit or asked.request.from_:
        raise invalid("[scroll] is not supported with [pit] or [from]: remove one")
    results, cursor = exports.scroll(started, exports.Cursor(*state["cursor"]) if "cursor" in state else None)
    kept = state | _binding(started) | {"cursor": cursor}
    kept["params"] = without(state["params"], REPLY_PARAMS)
    if len(exports.parts_of(started)) == 1 and not started.engine_set.templates and not started.engine_set.vectors:
        kept["body"] = without(state["body"], {"query"})  # the cluster has it
    reply = search_reply(results, monotonic() - call.started, asked.request, asked.total_as_int)
    return Reply({"_scroll_id": call.signer.sign("scroll", call.caller.id, kept)} | reply)


def _scroll_id(call: Call) -> object:
    return call.path.get("id") or call.body.get("scroll_id") or call.params.get("scroll_id")


def _resume(call: Call, state: Json) -> tuple[SearchState, HttpSearch]:
    asked = parse_search(state["indices"], state["params"], state["body"], max(call.timeout, EXPORT_TIMEOUT))
    return _begin(call, asked.request, state), asked


def _binding(started: SearchState) -> Json:
    """What ties an export to the engines and filters that it began with."""
    engines = started.engine_set.usable
    return {"engines": [engine.name for engine in engines], "fingerprint": fingerprint(engines)}


def _states(call: Call, kind: str, given: object) -> list[Json]:
    """`_all`, or no id, would close other callers' exports too."""
    tokens = given.split(",") if isinstance(given, str) else as_list(given)
    if not 1 <= len(tokens) <= _MOST_IDS or "_all" in tokens:
        raise InputError(f"name from 1 to {_MOST_IDS} {kind} ids to close: [_all] is not allowed here")
    return [call.signer.read(kind, call.caller.id, token) for token in tokens]
