"""Gives hits their documents."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from reranker.dsl.grammar import Json
from reranker.engines.engine import EngineResult
from reranker.errors import ClusterError
from reranker.fusion.lists import identify
from reranker.fusion.ranking import Hit, shown_link
from reranker.search.fuse import reading_of
from reranker.search.merge import note_copy
from reranker.search.retrieve import look_up
from reranker.search.state import Copy, Page, SearchState


def fetch(search: SearchState, pages: Sequence[Page]) -> bool:
    """False if a list has changed instead, or its engine has failed. The page must then be cut again."""
    wants_all = _marks_differ(search)
    shown = [_one_of_each_engine(page.copies) if wants_all else page.copies[:1] for page in pages]
    if not _fetch_copies(search, (copy for copies in shown for copy in copies)):
        return False
    for page, copies in zip(pages, shown, strict=True):
        _fill(page.hit, copies)
    # A vector index may hold nothing but keys and vectors.
    bare = [page for page in pages if len(page.copies) > 1 and _has_no_text(search, page.hit)]
    others = [_one_of_each_engine(page.copies) for page in bare]
    if not _fetch_copies(search, (copy for copies in others for copy in copies)):
        return False
    for page, copies in zip(bare, others, strict=True):
        for result, row in copies[1:]:
            page.hit.source = result.document(row).get("_source", {}) | page.hit.source
    return True


def find_all_copies(search: SearchState, pages: Sequence[Page]) -> None:
    """A merged list meets only the best copies. This reads each engine to the depth, for `explain` and `chunks`."""
    sources = search.engine_set.each_alone(search.answering())
    reading = replace(reading_of(search, sources[0]), with_copies=True, search_type=search.search_type)
    results = look_up(search, sources, replace(reading, pages=reading.pages + search.request.from_)) or []
    shown = [page.copies[0] for page in pages]
    rows = [(result, row) for result in results for row in range(len(result.ranked.keys))]
    parts = [*(result.ranked.at([row]) for result, row in shown), *(result.ranked for result in results)]
    labels = identify(parts, [key for part in parts for key in part.keys], search.identity)
    ranks = {result: result.ranks(search.identity) for result in results}
    copies: dict[str, list[Copy]] = {}
    for copy, label in zip(rows, labels[len(shown) :], strict=True):
        copies.setdefault(label, []).append(copy)
    for page, label in zip(pages, labels, strict=False):
        hit, found = page.hit, copies.get(label, []) if label else []
        for name in {result.owner(row).name for result, row in found} & hit.ranks.keys():
            del hit.ranks[name]
        for result, row in found:
            note_copy(hit, result, row, ranks[result][row])
        hit.shares[hit.engine] = hit.score
        page.copies.extend(found)
        hit.links = shown_link(hit.url, [hit.url, *(result.ranked.keys[row] for result, row in page.copies)])[1]


def list_chunks(search: SearchState, pages: Sequence[Page]) -> None:
    """Gives each hit its page's other matching documents, best first."""
    most = search.request.chunks
    wanted = [sorted(page.copies[1:], key=lambda copy: -_score(copy))[: 2 * most + 2] for page in pages]
    outcomes = _run_fetches(search, (copy for copies in wanted for copy in copies))
    lost = {result for result, outcome in outcomes.items() if outcome is not result}
    if lost:
        search.errors["chunks"] = ClusterError("some could not be read in time")
    for page, copies in zip(pages, wanted, strict=True):
        seen = {(page.hit.meta.get("_index"), page.hit.meta.get("_id"))}
        for result, row in (copy for copy in copies if copy[0] not in lost):
            chunk = Hit(result.ranked.keys[row], _score((result, row)), {}, {}, [], result.owner(row).name, row)
            _fill(chunk, [(result, row)])
            document = chunk.meta.get("_index"), chunk.meta.get("_id")
            if document not in seen and len(page.hit.chunks) < most:
                seen.add(document)
                page.hit.chunks.append(chunk)


def _fetch_copies(search: SearchState, copies: Iterable[Copy]) -> bool:
    changed = {result: own for result, own in _run_fetches(search, copies).items() if own is not result}
    for result, outcome in changed.items():
        if not isinstance(outcome, ClusterError):
            search.replace(result, outcome)
        elif len(result.engines) == 1:
            search.fail(result.engines, outcome)
            search.replace(result, None)
        else:  # to find the one at fault, start again with each alone
            search.alone.update(engine.name for engine in result.engines)
            search.rounds.clear()
    return not changed


def _run_fetches(search: SearchState, copies: Iterable[Copy]) -> dict[EngineResult, Any]:
    rows: dict[EngineResult, list[int]] = {}
    for result, row in copies:
        rows.setdefault(result, []).append(row)
    tasks = {result: (result.engines[0].cluster, task) for result in rows if (task := result.fetch(rows[result]))}
    # Some time is kept back for the page that follows if an engine fails now.
    return search.executor(tasks).run(search.after(0.75)) if tasks else {}


def _fill(hit: Hit, copies: Sequence[Copy]) -> None:
    """From the first copy. The others add their highlights and the names of their matching queries."""
    hit.meta, *others = (result.document(row) for result, row in copies)
    hit.source = hit.meta.pop("_source", {})
    for other in others:
        if "highlight" in other:
            hit.meta["highlight"] = other["highlight"] | hit.meta.get("highlight", {})
        if "matched_queries" in other:
            hit.meta["matched_queries"] = _joined(hit.meta.get("matched_queries"), other["matched_queries"])


def _joined(first: list[str] | Json | None, second: list[str] | Json) -> list[str] | Json:
    """They are names, or with `include_named_queries_score` names and scores."""
    if isinstance(second, dict):
        return second | dict(first if isinstance(first, dict) else {})
    return list(dict.fromkeys([*(first or ()), *second]))


def _marks_differ(search: SearchState) -> bool:
    """Whether engines with queries of their own may highlight or name other things in the same page."""
    templates = search.engine_set.templates
    return bool(templates) and (bool(search.request.highlight) or any("_name" in str(own) for own in templates))


def _has_no_text(search: SearchState, hit: Hit) -> bool:
    def is_content(value: Any) -> bool:
        is_vector = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
        return not is_vector and value != hit.url

    if search.source.is_nothing or not search.engine_set.live:
        return False
    return not hit.source if search.source.includes else not any(map(is_content, hit.source.values()))


def _one_of_each_engine(copies: Sequence[Copy]) -> list[Copy]:
    firsts: dict[str, Copy] = {}
    for result, row in copies:
        firsts.setdefault(result.owner(row).name, (result, row))
    return list(firsts.values())


def _score(copy: Copy) -> float:
    scores = copy[0].ranked.scores
    return (scores[copy[1]] if scores else None) or 0.0
