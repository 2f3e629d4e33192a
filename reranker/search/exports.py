"""Searches that the cluster pages itself, such as scrolls. Each is one search of as many engines as can be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from reranker.cluster.connection import path
from reranker.cluster.messages import Call, SearchResponse, Task, just
from reranker.dsl.grammar import Json
from reranker.dsl.source import SourceFilter
from reranker.engines.engine import Reading
from reranker.engines.reader import Reader
from reranker.engines.rows import read_rows
from reranker.engines.sources import LiveSource, unions
from reranker.errors import ClusterError, InputError, SearchError
from reranker.fusion.ranking import Hit
from reranker.search import summarize
from reranker.search.merge import boosts, can_merge
from reranker.search.results import Results
from reranker.search.state import SearchState


class Cursor(NamedTuple):
    """Where a scroll stands."""

    part: int
    scroll_id: str
    total: int


def parts_of(search: SearchState, knows_query: bool = True) -> list[LiveSource]:
    """An export must be whole, so it does not start without an engine."""
    if search.errors:
        name, error = next(iter(search.errors.items()))
        raise SearchError(f"the engine {name} failed: {error}", search.errors)
    if len(search.engine_set.live) < len(search.engine_set.usable):
        raise InputError("[scroll] and [pit] are not supported with recorded engines: page with from and size")
    engines: Any = search.engines
    return unions(engines, search.request, search.request.options) if knows_query else unions(engines, None, {})


def scroll(search: SearchState, cursor: Cursor | None) -> tuple[Results, Cursor]:
    """The next batch. When one part has no more, the next part starts."""
    parts, keep_alive = parts_of(search), search.request.url_params["scroll"]
    results = Results([], 0, {}, "scroll", search.weights)
    if not parts:
        return results, Cursor(0, "", 0)
    if cursor is None:
        if search.request.track_total_hits is False:
            message = "[scroll] needs the total: remove [track_total_hits]"
            raise ClusterError(message, 400, "action_request_validation_exception")
        number, reply = 0, _run(search, parts[0], _first_batch(search, parts[0]))
        total = reply.found.total.value + summarize.count_documents(search, parts[1:])
        results.aggregations = summarize.aggregate(search, is_merged=True)
        results.suggest = summarize.suggest(search)
    else:
        number, total = cursor.part, cursor.total
        call = Call("POST", "/_search/scroll", {"scroll_id": cursor.scroll_id, "scroll": keep_alive})
        reply = _run(search, parts[number], _next_batch(call))
    while not reply.hits and number + 1 < len(parts):
        with suppress(ClusterError):  # it expires in any case
            clear_scroll(search, Cursor(number, reply.scroll_id, total))
        number += 1
        reply = _run(search, parts[number], _first_batch(search, parts[number]))
    results.hits, results.total, results.max_score = _hits(search, parts[number], reply), total, reply.found.max_score
    return results, Cursor(number, reply.scroll_id or "", total)


def one_page(search: SearchState) -> Results | None:
    """The page just as the cluster cuts it, if there is one engine and nothing to merge or weigh."""
    request = search.request
    is_one_live_engine = len(search.engine_set.engines) == len(search.engine_set.live) == len(search.engines) == 1
    if not is_one_live_engine or not can_merge(search):
        return None
    if boosts(search) or request.chunks or search.engines[0].settings.collapse:
        return None
    part = parts_of(search)[0]
    paged = replace(request)
    paged.options, paged.vectors = request.options | {"from": request.from_}, request.vectors
    # The pipeline may add fields to a source, so only what we add to it is taken out again.
    added = tuple(name for name in (*part.key_paths, *search.identity.content) if not search.source.keeps(name))
    widened = replace(search, request=paged, source=search.source.widened(added))
    reply = _run(search, part, _reader(widened, part).read_once(request.from_ + request.size))
    hits, total = _hits(widened, part, reply), reply.found.total
    pages = [search.identity.label(hit.url) or place for place, hit in enumerate(hits)]
    if len(set(pages)) < len(pages):
        return None
    for rank, hit in enumerate(hits, request.from_ + 1):
        hit.source = SourceFilter(excludes=added).apply(hit.source)
        hit.ranks[hit.engine] = rank
        hit.scores[hit.engine] = hit.shares[hit.engine] = hit.score
    return Results(
        hits,
        total.value if total else len(hits),
        aggregations=summarize.aggregate(search, is_merged=True),
        suggest=summarize.suggest(search),
        errors=search.all_errors(),
        method=str(search.method),
        weights=search.weights,
        is_total_exact=bool(total) and total.relation == "eq",
        max_score=reply.found.max_score,
        extras=reply.extras(),
    )


def clear_scroll(search: SearchState, cursor: Cursor) -> int:
    """Returns the number of search contexts that were freed."""
    if not cursor.scroll_id:
        return 0
    call = Call("DELETE", "/_search/scroll", {"scroll_id": [cursor.scroll_id]})
    return int(_run(search, parts_of(search)[cursor.part], just(call)).get("num_freed", 0))


def open_pits(search: SearchState, is_elastic: bool, params: dict[str, str]) -> tuple[list[Json], Json]:
    """Each part's engines and id, and the last reply of a cluster."""
    pits, reply = [], {}
    for part in parts_of(search, knows_query=False):
        url = path(part.target, "_pit") if is_elastic else path(part.target, "_search", "point_in_time")
        reply = _run(search, part, just(Call("POST", url, None, params)))
        pits.append(
            {"engines": [engine.name for engine in part.engines], "id": reply["id" if is_elastic else "pit_id"]}
        )
    return pits, reply


def close_pits(search: SearchState, is_elastic: bool, pits: Sequence[Json]) -> None:
    for pit in pits:
        part = next(own for own in parts_of(search, knows_query=False) if own.first.name in pit["engines"])
        if is_elastic:
            call = Call("DELETE", "/_pit", {"id": pit["id"]})
        else:
            call = Call("DELETE", "/_search/point_in_time", {"pit_id": [pit["id"]]})
        _run(search, part, just(call))


def _reader(search: SearchState, part: LiveSource) -> Reader:
    return Reader(part, search.request, Reading(search.request.size, search.identity, search.source), at_once=True)


def _first_batch(search: SearchState, part: LiveSource) -> Task[Any]:
    return _reader(search, part).read_once(max(map(search.depth_of, part.engines)))


def _next_batch(call: Call) -> Task[Any]:
    return msgspec.convert((yield call), SearchResponse[Json])


def _run(search: SearchState, part: LiveSource, task: Task[Any]) -> Any:
    outcome = search.executor({0: (part.first.cluster, task)}, may_split=False).run(search.deadline)[0]
    problem = outcome if isinstance(outcome, ClusterError) else getattr(outcome, "problem", None)
    if problem:
        raise search.redacted(part.engines, problem)
    return outcome


def _hits(search: SearchState, part: LiveSource, reply: SearchResponse[Json]) -> list[Hit]:
    reader, rows = _reader(search, part), read_rows(part, reply.hits, keys=None, collapse=None)
    hits = []
    for row, (document, key, score) in enumerate(zip(reply.hits, rows.keys, rows.scores, strict=True)):
        owner = rows.owners[row] if rows.owners else part.first
        meta = reader.plan.shown(document, owner)
        source = meta.pop("_source", {})
        hits.append(Hit(key, float("nan") if score is None else score, {}, {}, [], owner.name, row, source, meta))
    return hits
