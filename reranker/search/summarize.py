"""What a search says of all its matches: their number, facets and suggestions. The cluster does the counting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reranker.cluster.messages import Search, SearchResponse, Task
from reranker.dsl import facets
from reranker.dsl.grammar import Json, only, without
from reranker.dsl.rename import hits_in
from reranker.engines.engine import EngineResult, Reading
from reranker.engines.live import LiveEngine
from reranker.engines.request import FETCH_OPTIONS
from reranker.engines.sources import LiveSource, unions
from reranker.errors import ClusterError, DeadlineExceeded, InputError
from reranker.search.fuse import FusedList
from reranker.search.merge import MergedList, boosts, can_merge, group_copies
from reranker.search.retrieve import look_up
from reranker.search.state import SearchState

TRACKED = 10_000  # the cluster's default for `track_total_hits`
FEW = 200  # up to this many matches, all their keys are read, so that the total counts pages
_FOR_HITS = FETCH_OPTIONS | {"sort", "search_after", "collapse", "rescore", "profile"}


class Total(NamedTuple):
    value: int
    is_exact: bool


def count(search: SearchState, ordering: MergedList | FusedList) -> Total:
    """Pages, where all matches were seen. Otherwise documents, each once."""
    tracking = search.request.track_total_hits
    if tracking is False:
        return Total(len(ordering), ordering.is_complete)
    total = _count(search, ordering)
    limit = TRACKED if tracking is None else tracking
    return total if limit is True or total.value <= limit else Total(limit, False)


def _count(search: SearchState, ordering: MergedList | FusedList) -> Total:
    request, results = search.request, list(search.rounds[-1].values())
    is_merged = isinstance(ordering, MergedList)
    # With these, the hits are not all the matches, whatever their number.
    is_partial = "collapse" in request.options or (is_merged and (request.search_after or _is_altered(results)))
    if ordering.is_complete and not is_partial:
        return Total(len(ordering), True)
    if request.min_score is not None and not is_merged:
        return Total(len(ordering), False)
    total = _documents(search, results)
    has_keys = len(search.engines) > 1 or any(engine.key.paths for engine in search.engines)
    if is_merged and has_keys and request.is_repeatable and not is_partial and total.is_exact and total.value <= FEW:
        return _pages(search, total)
    return Total(max(total.value, len(ordering)), total.is_exact)


def count_documents(search: SearchState, groups: Sequence[LiveSource]) -> int:
    """Exactly, or else this raises the error."""
    total = 0
    for group, reply in _ask(search, groups, {"track_total_hits": True}).items():
        problem = reply if isinstance(reply, ClusterError) else reply.problem
        if problem:
            raise search.redacted(group.engines, problem)
        total += reply.found.total.value
    return total


def _is_altered(results: Sequence[EngineResult]) -> bool:
    """A search pipeline may have dropped hits, and a query may have stopped early."""
    return any(result.extras.get("terminated_early") or result.has_lost_hits for result in results)


def _documents(search: SearchState, results: Sequence[EngineResult]) -> Total:
    """A vector engine's neighbours are not counted, as that would run its search again. The total is then a floor."""
    counted = [result for result in results if result.total is not None]
    is_exact = len(counted) == len(results) and all(result.is_total_exact for result in counted)
    live = [result for result in counted if isinstance(result.engines[0], LiveEngine)]
    if len(live) < 2 or not search.engine_set.overlaps:
        return Total(sum(result.total or 0 for result in counted), is_exact)
    recorded = sum(result.total or 0 for result in counted if result not in live)
    engines = [engine for result in live for engine in result.engines]
    tracking = search.request.track_total_hits
    replies = _ask(search, _unions(search, engines, {}), {} if tracking is None else {"track_total_hits": tracking})
    totals = [reply.found.total for reply in replies.values() if isinstance(reply, SearchResponse)]
    if len(totals) < len(replies) or None in totals:
        return Total(max(result.total or 0 for result in counted), False)
    is_exact = len(counted) == len(results) and all(total and total.relation == "eq" for total in totals)
    return Total(recorded + sum(total.value for total in totals if total), is_exact)


def _pages(search: SearchState, documents: Total) -> Total:
    reading = Reading(FEW + 1, search.identity, search.source, boosts=boosts(search), search_type=search.search_type)
    results = look_up(search, list(search.rounds[-1]), replace(reading, index_boosts=search.index_boosts))
    if results is None or any(result.has_more for result in results):
        return documents
    copies = [(result, row) for result in results for row in range(len(result.ranked.keys))]
    return Total(len(group_copies(search, results, copies)), True)


def aggregate(search: SearchState, is_merged: bool) -> Json | None:
    """Over the engines that answered. Unless they came with the hits, they are a request of their own."""
    aggs = search.request.aggs
    if not aggs:
        return None
    for result in search.rounds[0].values() if search.rounds else ():
        if result.aggregations is not None:
            return result.aggregations
    if search.request.min_score is not None and not is_merged:
        raise InputError("[aggs] is not supported with [min_score] on fused scores: remove one")
    groups = _unions(search, search.answering(), {"aggs": aggs})
    if len(groups) <= 1:
        return next(iter(_facets(search, groups, aggs)), {})
    parts = _facets(search, groups, facets.for_each_part(aggs))
    if gaps := facets.for_gaps(aggs, parts):
        empty = {"gaps": {"filter": {"match_none": {}}, "aggs": gaps}}
        parts += [own for part in _facets(search, groups[:1], empty) for own in part.values()]
    return facets.add_up(aggs, parts)


def _facets(search: SearchState, groups: Sequence[LiveSource], aggs: Json) -> list[Json]:
    return _parts(search, "aggs", groups, {"aggs": aggs, "track_total_hits": False}, "aggregations")


def suggest(search: SearchState) -> Json | None:
    request, asked = search.request, search.request.body.get("suggest")
    if not asked:
        return None
    shown = only(request.options, FETCH_OPTIONS - {"highlight", "explain"})
    body = shown | {"suggest": asked, "_source": request.source}  # a completion comes with its document
    parts = _parts(search, "suggest", _unions(search, search.answering(), body), body, "suggest")
    merged, *others = parts or [{}]
    for name, entries in merged.items() if others else ():
        suggester = asked.get(name) or asked.get(name.partition("#")[2], {})
        options = next((own for own in suggester.values() if isinstance(own, dict)), {})
        for place, entry in enumerate(entries):
            found = [own for part in parts for same in part.get(name, [])[place : place + 1] for own in same["options"]]
            entry["options"] = _best_suggestions(found, options)
    return merged


def _best_suggestions(found: Sequence[Json], options: Json) -> list[Json]:
    """As the cluster merges its shards': a term's frequencies add up, and completions of one text may repeat."""

    def order(own: Json) -> tuple[Any, ...]:
        measures = -(own.get("score") or own.get("_score") or 0), -own.get("freq", 0)
        return *(measures[::-1] if options.get("sort") == "frequency" else measures), own["text"]

    best: dict[object, Json] = {}
    for place, own in enumerate(sorted(found, key=order)):
        may_repeat = "_index" in own and not options.get("skip_duplicates")
        first = best.setdefault(place if may_repeat else own["text"], own)
        if first is not own and "freq" in own:
            first["freq"] += own["freq"]
    return sorted(best.values(), key=order)[: int(options.get("size", 5))]


def _unions(search: SearchState, engines: Sequence[Any], body: Json) -> list[LiveSource]:
    return unions(engines, search.request, _options(search) | body)


def _options(search: SearchState) -> Json:
    return without(search.request.options, _FOR_HITS)


def _parts(search: SearchState, stage: str, groups: Sequence[LiveSource], body: Json, part: str) -> list[Json]:
    """That part of each group's reply. What is missing from it is named among the failures."""
    parts = []
    for group, reply in _ask(search, groups, body).items():
        if isinstance(reply, DeadlineExceeded) or getattr(reply, "timed_out", False):
            search.errors[stage] = DeadlineExceeded(f"timed out: the {part} part is missing or incomplete")
        elif isinstance(reply, ClusterError):
            raise search.redacted(group.engines, reply)
        if isinstance(reply, ClusterError):
            continue
        for failure in reply.shards.get("failures", ()):
            engine = group.owners.get(failure.get("index"))
            cause = search.redacted(group.engines, reply.problem)
            search.notes[engine.name if engine else stage] = ClusterError(f"it is missing from the {part}: {cause}")
        parts.append(getattr(reply, part) or {})
        if any(engine.renamer for engine in group.engines):
            _restore_names(group, parts[-1])
    return parts


def _restore_names(group: LiveSource, part: Json) -> None:
    for hit in hits_in(part):
        if renamer := group.owners.get(hit["_index"], group.first).renamer:
            hit.update(renamer.restore_hit(hit))


def _ask(search: SearchState, groups: Sequence[LiveSource], body: Json) -> dict[LiveSource, Any]:
    tasks = {group: (group.first.cluster, _summary(search, group, body)) for group in groups}
    return search.executor(tasks, alone=groups, may_split=False).run(search.after(0.9))


def _summary(search: SearchState, group: LiveSource, parts: Json) -> Task[Any]:
    request = search.request
    body = group.options(request, _options(search) | parts) | {"size": 0}
    params = without(request.url_params, {"scroll"})
    if request.typed_keys:
        params["typed_keys"] = "true"
    if "suggest" in parts:  # which needs no matches
        return (yield Search(group.target, {name: body[name] for name in (*parts, "size")}, params))
    is_to_depth = group.first.finds_neighbours or not can_merge(search)  # a vector search must find the same again
    size = search.depth_of(group.first) if is_to_depth else request.from_ + request.size
    query = yield from group.query(request, size)
    has_min_score = request.min_score is not None
    body |= group.boosted(request, query, boosts(search) if has_min_score else {})
    if has_min_score and search.search_type:
        params["search_type"] = search.search_type
    if pit := request.pits.get(group.first.name):
        return (yield Search("", body | {"pit": pit}, params))
    return (yield Search(group.target, body, {"preference": request.preference} | params))
