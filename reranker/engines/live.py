"""Live engines: rank by keys alone, then fetch just the documents that are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import isclose
from typing import Any

from reranker.cluster.messages import RawHit, Search, SearchResponse, Task
from reranker.engines import templates
from reranker.engines.query import FetchOptions, Json, SearchQuery
from reranker.engines.resolution import Engine
from reranker.engines.results import Answer
from reranker.engines.retrieval_models import BY_SCORE_THEN_ID, MODELS, expanded
from reranker.errors import ClusterError, InputError
from reranker.fusion.lists import RankedList, field_values

WINDOW = 10_000  # OpenSearch's default limit on from + size


@dataclass(frozen=True, slots=True)
class _Plan:
    """One engine's search. Every request about it goes through the same alias, query and filters."""

    engine: Engine
    header: Json
    query: Json
    filters: list[Json]
    post_filter: Json | None
    depth: int
    content: Sequence[str]  # fields that the identity rules read

    def search(self, size: int, only: Json | None = None, **options: Any) -> Search:
        filters = [*self.filters, only] if only else self.filters
        query = {"bool": {"must": self.query, "filter": filters}} if filters else self.query
        body = {"query": query, "size": min(size, WINDOW), "track_total_hits": False, **options}
        if self.post_filter:
            body["post_filter"] = self.post_filter
        if self.engine.model:
            body["sort"] = BY_SCORE_THEN_ID
        return Search(self.header, body)

    def showing(self, showing: FetchOptions) -> Json:
        # Without a query of its own, a highlight would also mark the keys that the fetch filters on.
        highlight = {"highlight": {"highlight_query": self.query} | showing.highlight} if showing.highlight else {}
        return {"_source": showing.source, **highlight}


@dataclass(slots=True)
class LiveAnswer(Answer):
    plan: _Plan = field(kw_only=True)
    hits: list[RawHit[Any]] = field(kw_only=True)  # in the engine's order, before any collapse of ours
    rows: Sequence[int] = field(kw_only=True)  # which of them each position of the list is


def ask(engine: Engine, question: SearchQuery, depth: int, content: Sequence[str], preference: str) -> Task[Answer]:
    header: Json = {"index": engine.target, "preference": preference}
    if "*" in engine.target:
        header["allow_no_indices"] = False
    if engine.model:
        header["search_type"] = "dfs_query_then_fetch"  # so that the number of shards changes no score
    fixed = engine.settings.filter
    filters = [*([fixed] if isinstance(fixed, dict) else fixed or []), *question.filters]
    if engine.without:
        filters.append({"bool": {"must_not": {"terms": {"_index": engine.without}}}})
    query = yield from _query(engine, question, header, filters)
    plan = _Plan(engine, header, query, filters, question.post_filter, depth, content)
    answer = (yield from _by_doc_values(plan)) if engine.key.values and not content else None
    return answer or (yield from _by_source(plan))


def fetch(answer: LiveAnswer, positions: Sequence[int], showing: FetchOptions) -> Task[Answer]:
    """Gives the answer these documents. If the index has changed meanwhile, returns a new answer that has all."""
    plan, values = answer.plan, answer.plan.engine.key.values
    handles = [_handle(hit) for hit in answer.hits[: answer.rows[max(positions)] + 1]]
    wanted = {handles[answer.rows[position]] for position in positions}
    ids, keys = (sorted(value for index, value in wanted if bool(index) == by_id) for by_id in (True, False))
    clauses = [*([{"ids": {"values": ids}}] if ids else []), *([{"terms": {values: keys}}] if keys else [])]
    options = plan.showing(showing) | ({"docvalue_fields": [values]} if keys else {})
    if keys and plan.engine.settings.collapse:
        options["collapse"] = {"field": values}
    # Documents can share a key. Those that do come back in the order in which they were ranked.
    rows = [row for row, handle in enumerate(handles) if handle in wanted]
    try:
        reply = yield plan.search(len(rows), {"bool": {"should": clauses}}, **options)
    except ClusterError:  # some queries cannot be put inside another
        reply = SearchResponse()
    copies: dict[tuple[str, str], list[RawHit[Any]]] = {}
    for hit in reversed(reply.hits):
        copies.setdefault(_handle(hit), []).append(hit)
    found = {row: copies[handles[row]].pop() for row in rows if copies.get(handles[row])}
    if len(found) < len(rows) or (reply.problem and not answer.problem):
        return (yield from _by_source(plan, showing))
    answer.documents |= {at: _document(found[answer.rows[at]], found[answer.rows[at]].source or {}) for at in positions}
    return answer


def own_query(engine: Engine, question: SearchQuery) -> Json:
    """The query that an engine with no template runs, before any feedback."""
    if isinstance(question.query, dict):
        return question.query
    if engine.model and not engine.settings.fields:
        return MODELS.parse(engine.model)().query(question.query)
    fields = {"fields": engine.settings.fields} if engine.settings.fields else {}
    return {"multi_match": {"query": question.query, "lenient": True, **fields}}


def _query(engine: Engine, question: SearchQuery, header: Json, filters: list[Json]) -> Task[Json]:
    if template := engine.settings.template:
        text = question.text(f"the template of {engine.name}", strict=True)
        if field := templates.unsearched(template, question.fields()):
            raise InputError(f"the template of {engine.name} does not search {field!r}: send plain text")
        own = {"query": text, "filter": {"bool": {"filter": filters}}}
        filled: Json = templates.fill(template, question.params | own)
        return filled
    if engine.model and (model := MODELS.parse(engine.model)()).expansion:
        text = question.text(f"the feedback engine {engine.name}", strict=True)
        return (yield from expanded(model, header, text, filters, question.params.get("relevant")))
    return own_query(engine, question)


def _by_doc_values(plan: _Plan) -> Task[Answer | None]:
    """The fast way, which opens no stored document. None where it cannot give what `_source` would."""
    key, collapse = plan.engine.key, plan.engine.settings.collapse
    options = {"collapse": {"field": key.values}} if collapse else {}
    reply = yield plan.search(plan.depth + 1, None, stored_fields="_none_", docvalue_fields=[key.values], **options)
    hits = reply.hits
    keys: list[Any] = [values[0] if hit.fields and len(values := hit.fields.values) == 1 else None for hit in hits]
    if None in keys:
        gaps = [row for row, value in enumerate(keys) if value is None]
        # Doc values sort a field's several values, and a collapse takes all documents without one for the same.
        if collapse or any(hits[row].fields and hits[row].fields.values for row in gaps):
            return None
        # A dynamic `.keyword` field has no value past 256 characters. Read just those keys from `_source`.
        lacking = {"bool": {"must_not": {"exists": {"field": key.values}}}}
        filled = (yield plan.search(len(gaps), lacking, _source=[key.path])).hits
        if len(filled) < len(gaps):
            return None
        for row, hit in zip(gaps, filled, strict=True):
            if not isclose(hit.score or 0, hits[row].score or 0, rel_tol=1e-5):
                return None
            hits[row], keys[row] = hit, _key(plan, hit)
    return _answer(plan, reply, range(len(hits)), keys)


def _by_source(plan: _Plan, showing: FetchOptions | None = None) -> Task[Answer]:
    """The plain way. With `showing`, the answer comes with all its documents."""
    needed = [*([] if plan.engine.key.path == "_id" else [plan.engine.key.path]), *plan.content]
    options = plan.showing(replace(showing, source=True)) if showing else {"_source": needed or False}
    size, collapse = plan.depth + 1, plan.engine.settings.collapse
    reply, is_cut = (yield plan.search(size, **options)), False
    while True:
        keys = [_key(plan, hit) for hit in reply.hits]
        first = {key or row: row for row, key in reversed(list(enumerate(keys)))}
        rows = sorted(first.values()) if collapse else range(len(keys))
        if len(rows) > plan.depth or len(keys) < size or size >= WINDOW:
            break
        try:
            reply = yield plan.search(size := 5 * size, **options)
        except ClusterError as error:
            if not (is_cut := "max_result_window" in str(error)):
                raise
            break
    answer = _answer(plan, reply, rows, [keys[row] for row in rows])
    answer.has_more |= is_cut
    if showing:
        hits = (reply.hits[row] for row in answer.rows)
        answer.documents = {at: _document(hit, showing.filtered(hit.source or {})) for at, hit in enumerate(hits)}
    return answer


def _answer(plan: _Plan, reply: SearchResponse[Any], rows: Sequence[int], keys: list[str]) -> LiveAnswer:
    hits, shown = reply.hits, rows[: plan.depth]
    scores = [hits[row].score for row in shown]
    ranked = RankedList(keys[: plan.depth], scores=scores, source=lambda at: hits[shown[at]].source or {})
    problem = reply.problem
    if keys and not any(keys) and not plan.engine.key.values:  # the mapping may not show whether the key is right
        problem = f"none of its results has a {plan.engine.key.path!r}, so they merge with nothing: check the key"
    has_more = len(rows) > plan.depth or len(hits) >= WINDOW
    return LiveAnswer(plan.engine, ranked, has_more, problem, plan=plan, hits=hits, rows=shown)


def _key(plan: _Plan, hit: RawHit[Any]) -> str:
    if plan.engine.key.path == "_id":
        return hit.id or ""
    value = next(iter(field_values(hit.source, plan.engine.key.path)), "")
    return "" if isinstance(value, dict) else str(value).lower() if isinstance(value, bool) else str(value)


def _handle(hit: RawHit[Any]) -> tuple[str, str]:
    """What a hit can be asked for by again: no index and its doc value, or else its index and id."""
    return ("", hit.fields.values[0]) if hit.fields and hit.fields.values else (hit.index or "", hit.id or "")


def _document(hit: RawHit[Any], source: Json) -> tuple[Json, Json]:
    meta = {"_index": hit.index, "_id": hit.id, "highlight": hit.highlight, "matched_queries": hit.matched_queries}
    return source, {name: value for name, value in meta.items() if value is not None}
