"""Reads a group of live engines: a list of keys first, then just the documents that are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

from reranker.cluster.messages import SearchResponse, Task
from reranker.dsl.grammar import Json
from reranker.engines.engine import EngineResult, Reading
from reranker.engines.group import EngineGroup
from reranker.engines.plan import Plan
from reranker.engines.request import SearchRequest
from reranker.engines.rows import Rows, read_rows
from reranker.errors import ClusterError, DeadlineExceeded
from reranker.fusion.lists import RankedList
from reranker.identity.rules import Identity


class Reader:
    def __init__(self, group: EngineGroup, request: SearchRequest, reading: Reading, at_once: bool = False) -> None:
        self.group, self.request, self.reading = group, request, reading
        self.plan = Plan(group, request, reading, at_once)

    def read(self) -> Task[EngineResult]:
        """Asks for more and more documents, until they make enough distinct pages."""
        group, pages = self.group, self.reading.pages
        size, result = self.plan.first_size(), None
        while True:
            self.plan.query = yield from group.query(self.request, size)
            try:
                reply = yield self.plan.list_request(size)
            except ClusterError as error:
                if result and error.status == 400:  # the same query has just worked, so this is the result window
                    result.is_at_limit = True
                    return result
                if self.plan.detail == "documents" or error.type != "illegal_argument_exception":
                    raise
                # A default search pipeline, which we may not be allowed to see, may need each hit's document.
                self.plan.detail, self.plan.can_fetch_later = "documents", False
                continue
            rows = self._rows(reply, size)
            if self.plan.aggregations is None:
                self.plan.aggregations = reply.aggregations
            if rows is None:
                continue
            result = self._result(reply, rows, size)
            if result.pages >= pages or not result.can_go_on:
                if group.first.finds_neighbours:  # every document is a neighbour, so only these count as matches
                    result.has_more, result.total = False, None
                return result
            size = self._next_size(size, result.pages)

    def _next_size(self, size: int, found: int) -> int:
        """After `size` documents have made too few pages. The extra ones are read without their text."""
        documents_per_page = size / max(found, 1)
        self.group.documents_per_page = min(documents_per_page * 1.1, 5)
        if self.plan.detail == "documents" and self.plan.can_fetch_later:
            self.plan.detail = self.plan.key_detail()
        return min(ceil(1.5 * self.reading.pages * documents_per_page), self.group.window)

    def read_once(self, neighbours: int) -> Task[SearchResponse[Json]]:
        """One request for `pages` documents, whatever their keys. A vector search finds that many `neighbours`."""
        self.plan.query = yield from self.group.query(self.request, neighbours)
        reply: SearchResponse[Json] = yield self.plan.list_request(self.reading.pages)
        return reply

    def fetch(self, result: "LiveResult", wanted: Sequence[int]) -> Task[EngineResult]:
        """Narrows the search to the wanted keys. `_mget` would ignore an alias's filter, and could not highlight."""
        handles = list(map(result.rows.handle, range(max(wanted) + 1)))
        values = {handles[row][1] for row in wanted}
        # Documents can share a key. Those that do come back in the order in which they were ranked.
        rows = [row for row, (_, value) in enumerate(handles) if value in values]
        try:
            reply = yield self.plan.fetch_request(sorted(values), len(rows))
        except DeadlineExceeded:
            raise
        except ClusterError:  # some queries cannot be put inside another
            reply = SearchResponse()
        copies: dict[tuple[str, str], list[Json]] = {}
        for hit in reversed(reply.hits):
            value = hit.get("fields", {}).get(self.group.key_values, [""])[0] if self.plan.by_key else hit.get("_id")
            copies.setdefault((hit["_index"], value), []).append(hit)
        is_ambiguous = self.group.first.finds_neighbours and any(len(own) > 1 for own in copies.values())
        found = {row: copies[handles[row]].pop() for row in rows if copies.get(handles[row])}
        if is_ambiguous:
            self.group.has_copies = True
        if is_ambiguous or not found.keys() >= set(wanted) or (reply.problem and not result.problem):
            return (yield from Reader(self.group, self.request, self.reading, at_once=True).read())
        result.documents |= found
        return result

    def _rows(self, reply: SearchResponse[Any], size: int) -> Rows | None:
        """None if the reply cannot give what reading each document would. The next request then does better."""
        hits, group = reply.hits, self.group
        if len(group.engines) > 1 and reply.problem:
            raise reply.problem
        values = self._key_values(hits) if self.plan.collapses or self.plan.by_key else []
        if self.plan.collapses and not all(values):
            self.plan.collapses = False  # it takes all documents without a value for the same
        elif self.plan.by_key and None in values:
            self.plan.detail = "keys"  # a `.keyword` field has no value past 256 characters, and several come sorted
        elif self.plan.detail != "documents" and self._lost_hits(reply, size):
            self.plan.detail = "documents"
            self.plan.can_fetch_later = False
        else:
            return read_rows(group, hits, values if self.plan.by_key else None, self.plan.options.get("collapse"))
        return None

    def _key_values(self, hits: list[Any]) -> list[Any]:
        """Each hit's doc value for its key, if it has exactly one."""
        if self.plan.by_key:
            return [hit.fields.values[0] if hit.fields and len(hit.fields.values) == 1 else None for hit in hits]
        return [hit.get("fields", {}).get(self.group.key_values, [None])[0] for hit in hits]

    def _lost_hits(self, reply: SearchResponse[Any], size: int) -> bool:
        """A default search pipeline, which we may not be allowed to see, can drop hits that have no document."""
        total = reply.found.total
        return (
            len(reply.hits) < min(size, total.value if total else 0) and not self.plan.collapses and not reply.problem
        )

    def _result(self, reply: SearchResponse[Any], rows: Rows, size: int) -> "LiveResult":
        group, total = self.group, reply.found.total
        count = len(rows.keys)
        if group.first.finds_neighbours and group.has_copies is None and count:
            group.has_copies = len(set(rows.keys)) < count
        own_scores, boosted = rows.scores_and_boosted(self.reading.boosts, are_boosted=self.plan.cluster_boosts)
        ranked = RankedList(rows.keys, scores=own_scores, source=rows.source, labels=rows.groups)
        ranked.private = all(engine.settings.key is False for engine in group.engines) if group.has_own_keys else False
        is_exact = total is not None and total.relation == "eq"
        is_all = is_exact and total is not None and total.value <= count and not group.first.finds_neighbours
        has_more = count >= size and not is_all
        return LiveResult(
            group.engines,
            ranked,
            owners=rows.owners,
            boosted=boosted,
            sort_values=rows.sort_values,
            has_more=has_more,
            is_at_limit=has_more and size >= group.window,
            has_lost_hits=self._lost_hits(reply, size),
            total=total.value if total else None,
            is_total_exact=is_exact,
            max_score=reply.found.max_score,
            aggregations=self.plan.aggregations,
            extras=reply.extras(),
            problem=reply.problem or rows.problem(group, has_more),
            reader=self,
            rows=rows,
            pages=rows.count_pages(self.reading.identity),
            documents=dict(enumerate(reply.hits)) if self.plan.detail == "documents" else {},
        )


@dataclass(slots=True, eq=False)
class LiveResult(EngineResult):
    reader: Reader = field(kw_only=True)
    rows: Rows = field(kw_only=True)
    pages: int = field(kw_only=True)  # how many distinct ones the rows are
    documents: dict[int, Json] = field(kw_only=True)

    def fetch(self, rows: Sequence[int]) -> Task[EngineResult] | None:
        lacking = [row for row in rows if row not in self.documents]
        return self.reader.fetch(self, lacking) if lacking else None

    def top(self, depth: int, identity: Identity) -> RankedList:
        """The depth counts pages. Copies keep their ranks, unless the engine is set to collapse them."""
        ranked = self.ranked
        if self.pages == len(ranked.keys):
            return ranked.head(depth)
        if self.engines[0].settings.collapse:
            ranked = replace(ranked, ranks=self.ranks(identity))
        pages: set[str | int] = set()
        for row, label in enumerate(map(identity.label, ranked.keys)):
            pages.add(label or row)
            if len(pages) > depth:
                return ranked.head(row)
        return ranked

    def document(self, row: int) -> Json:
        return self.reader.plan.shown(self.documents[row], self.owner(row))
