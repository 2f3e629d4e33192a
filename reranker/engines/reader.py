"""Reads a group of live engines: a list of keys first, then just the documents that are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, Literal

from reranker.cluster.messages import Search, SearchResponse, Task
from reranker.dsl.filtering import filtered
from reranker.dsl.grammar import Json, has_key
from reranker.engines.engine import EngineResult, Reading
from reranker.engines.group import EngineGroup
from reranker.engines.request import FETCH_OPTIONS, SearchRequest
from reranker.engines.rows import Rows, read_rows
from reranker.errors import ClusterError, DeadlineExceeded
from reranker.fusion.lists import RankedList
from reranker.identity.rules import Identity

# What the first request returns of each hit. Doc values open no stored document, so they are much the fastest.
Detail = Literal["doc values", "keys", "documents"]
_FOR_ORDER = {"sort", "search_after", "min_score"}
_OWN_FIELDS = {"fields", "docvalue_fields", "stored_fields", "script_fields"}


class Reader:
    """Every request goes through the same target, query and filters."""

    def __init__(self, group: EngineGroup, request: SearchRequest, reading: Reading, at_once: bool = False) -> None:
        """With `at_once`, every request reads whole documents, and none is left to fetch."""
        self.group, self.request, self.reading = group, request, reading
        options = request.options
        if reading.is_fused:
            options = {name: value for name, value in options.items() if name not in _FOR_ORDER}
        self._options = group.options(request, options)
        # A join needs ids for its inner hits, and `percolate` adds a field to each hit.
        self._makes_fields = has_key(request.dsl, {"inner_hits", "percolate"})
        self._pit = request.pits.get(group.first.name)
        self._can_fetch_later = request.is_repeatable and not (at_once or group.has_pipeline)
        self._detail = self._first_detail()
        self._collapses = self._can_collapse()
        # One engine's boost changes no order, so the cluster need not know of it.
        self._cluster_boosts = len(group.engines) > 1 or not _FOR_ORDER.isdisjoint(options)
        self._query: Json | None = None
        self._aggregations: Json | None = None
        self._source = group.source_filter(reading.source)
        self._document_source = self._source.widened(self._own_paths())
        self._added = self._added_parts()

    def read(self) -> Task[EngineResult]:
        """Asks for more and more documents, until they make enough distinct pages."""
        group, pages = self.group, self.reading.pages
        size, result = self._first_size(), None
        while True:
            self._query = yield from group.query(self.request, size)
            try:
                reply = yield self._list_request(size)
            except ClusterError as error:
                if result and error.status == 400:  # the same query has just worked, so this is the result window
                    result.is_at_limit = True
                    return result
                if self._detail == "documents" or error.type != "illegal_argument_exception":
                    raise
                # A default search pipeline, which we may not be allowed to see, may need each hit's document.
                self._detail, self._can_fetch_later = "documents", False
                continue
            rows = self._rows(reply, size)
            if self._aggregations is None:
                self._aggregations = reply.aggregations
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
        if self._detail == "documents" and self._can_fetch_later:
            self._detail = self._key_detail()
        return min(ceil(1.5 * self.reading.pages * documents_per_page), self.group.window)

    def read_once(self) -> Task[SearchResponse[Json]]:
        """One request for `pages` documents, whatever their keys."""
        self._query = yield from self.group.query(self.request, self.reading.pages)
        reply: SearchResponse[Json] = yield self._list_request(self.reading.pages)
        return reply

    def fetch(self, result: "LiveResult", wanted: Sequence[int]) -> Task[EngineResult]:
        """Narrows the search to the wanted keys. `_mget` would ignore an alias's filter, and could not highlight."""
        handles = result.rows.handles(max(wanted) + 1)
        values = {handles[row][1] for row in wanted}
        # Documents can share a key. Those that do come back in the order in which they were ranked.
        rows = [row for row, (_, value) in enumerate(handles) if value in values]
        try:
            reply = yield self._fetch_request(sorted(values), len(rows))
        except DeadlineExceeded:
            raise
        except ClusterError:  # some queries cannot be put inside another
            reply = SearchResponse()
        copies: dict[tuple[str, str], list[Json]] = {}
        for hit in reversed(reply.hits):
            value = hit.get("fields", {}).get(self.group.key_values, [""])[0] if self._by_key else hit.get("_id")
            copies.setdefault((hit["_index"], value), []).append(hit)
        is_ambiguous = self.group.first.finds_neighbours and any(len(own) > 1 for own in copies.values())
        found = {row: copies[handles[row]].pop() for row in rows if copies.get(handles[row])}
        if is_ambiguous:
            self.group.has_copies = True
        if is_ambiguous or not found.keys() >= set(wanted) or (reply.problem and not result.problem):
            return (yield from Reader(self.group, self.request, self.reading, at_once=True).read())
        result.documents |= found
        return result

    def shown(self, hit: Json, owner: Any) -> Json:
        """A hit as the caller asked for it, without what was added for our own use."""
        hit = hit.copy()
        for name in self._added:
            hit.pop(name, None)
        if owner.renamer:
            hit = owner.renamer.restore_hit(hit)
        if self._document_source != self.reading.source and "_source" in hit:
            hit["_source"] = self.reading.source.apply(hit["_source"])
        return hit

    def _added_parts(self) -> list[str]:
        options, added = self._options, ["_score"]
        if "sort" not in options:
            added.append("sort")
        if not self._shows_fields() and "collapse" not in options:
            added.append("fields")
        if options.get("stored_fields") in ("_none_", ["_none_"]):
            added += ["_id", "_routing", "_ignored"]
        return added

    @property
    def _by_key(self) -> bool:
        return self._detail == "doc values"

    def _first_detail(self) -> Detail:
        is_wanted = self.reading.with_documents and self.group.is_key_in_source
        return "documents" if is_wanted or not self._can_fetch_later else self._key_detail()

    def _key_detail(self) -> Detail:
        group = self.group
        needs_ids = group.first.finds_neighbours and group.has_copies is not False  # to fetch the right chunk
        needs_more = needs_ids or self.reading.identity.content or self._shows_fields()
        return "doc values" if group.key_values and not needs_more else "keys"

    def _shows_fields(self) -> bool:
        """If so, the key's doc values would show among them."""
        return self._makes_fields or not _OWN_FIELDS.isdisjoint(self._options)

    def _can_collapse(self) -> bool:
        group = self.group
        if not group.key_values or self.reading.with_copies or not self._can_fetch_later:
            return False
        is_useful = len(group.engines) > 1 and not group.has_own_keys and not self._shows_fields()
        return group.first.settings.collapse or (is_useful and not self.reading.identity.keeps_some_apart)

    def _first_size(self) -> int:
        """A little more than is needed, in case of copies. Where the size shapes the result, exactly that."""
        pages, group = self.reading.pages, self.group
        is_exact = not self._can_fetch_later or group.first.finds_neighbours or not group.key_paths
        spare = 1 if self.reading.with_documents else 0
        return min(pages if is_exact or not pages else ceil(pages * group.documents_per_page) + spare, group.window)

    def _list_request(self, size: int) -> Search:
        group, request, options = self.group, self.request, self._options
        body: Json
        if self._detail == "documents":
            body = options | {"_source": self._document_source.to_dsl()}
        else:
            body = {name: value for name, value in options.items() if name not in FETCH_OPTIONS}
            if self._by_key:
                body |= {"stored_fields": "_none_", "docvalue_fields": [group.key_values]}
            else:
                body["_source"] = self._own_paths() or False
                body |= {"docvalue_fields": [group.key_values]} if not group.is_key_in_source else {}
        if request.track_total_hits is not None:
            body["track_total_hits"] = request.track_total_hits
        search = self._search(self._query, size, body, key_field=group.key_values if self._by_key else None)
        if not self.reading.with_facets or len(group.engines) == 1 or self._aggregations is not None:
            return search
        params = {**search.params, "typed_keys": "true"} if request.typed_keys else search.params
        return search._replace(body=search.body | {"aggs": request.aggs}, params=params)

    def _fetch_request(self, values: list[str], size: int) -> Search:
        group = self.group
        body: Json = self._options | {"_source": self._source.to_dsl(), "track_total_hits": False}
        only = {"terms": {group.key_values: values}} if self._by_key else {"ids": {"values": values}}
        if self._by_key:
            body["docvalue_fields"] = [*body.get("docvalue_fields", ()), group.key_values]
        query = words = self._query or {}
        if group.first.finds_neighbours:  # the vector search is not run again
            words = group.first.words_query(self.request)
            query = {"bool": {"filter": group.first.all_filters(self.request)}}
            size += 1  # which shows whether a key has several documents
            body.pop("min_score", None)
        if "highlight" in body:  # without a query of its own, it would also mark the keys
            body["highlight"] = {"highlight_query": words} | body["highlight"]
        return self._search(filtered(query, [only]), size, body)._replace(is_combined=False)

    def _search(self, query: Json | None, size: int, body: Json, key_field: str | None = None) -> Search:
        group, request, first = self.group, self.request, self.group.first
        if self._pit and query:  # which may cover other engines' indices too
            query = filtered(query, [{"terms": {"_index": sorted(group.owners)}}])
        body |= group.boosted(request, query, self.reading.boosts if self._cluster_boosts else {})
        body["size"] = size
        if self.reading.index_boosts:
            body["indices_boost"] = self._index_boosts(body.get("indices_boost", []))
        if body.get("stored_fields") in ("_none_", ["_none_"]) and not key_field:
            body["stored_fields"] = []
        if self._collapses:
            body["collapse"] = {"field": group.key_values}
        if first.tiebreak and "sort" not in body and "rescore" not in body:
            body["sort"] = first.tiebreak
        params = {} if self._pit else {"preference": request.preference}
        if "*" in group.target and not self._pit:
            params["allow_no_indices"] = "false"
        params |= request.url_params
        if search_type := first.search_type or self.reading.search_type:
            params["search_type"] = search_type
        if self._pit:
            return Search("", body | {"pit": self._pit}, params, key_field, len(group.engines) > 1)
        return Search(group.target, body, params, key_field, len(group.engines) > 1)

    def _index_boosts(self, by_engine: list[Json]) -> list[Json]:
        """The first entry for an index counts, so its own boost must include its engine's."""
        boosts = self.reading.boosts if by_engine else {}
        owners = self.group.owners
        own = {index: boost for index, boost in self.reading.index_boosts.items() if index in owners}
        return [{index: boost * boosts.get(owners[index].name, 1)} for index, boost in own.items()] + by_engine

    def _own_paths(self) -> list[str]:
        return [*self.group.key_paths, *self.reading.identity.content]

    def _rows(self, reply: SearchResponse[Any], size: int) -> Rows | None:
        """None if the reply cannot give what reading each document would. The next request then does better."""
        hits, group = reply.hits, self.group
        if len(group.engines) > 1 and reply.problem:
            raise reply.problem
        if self._collapses and not self._have_one_value(hits):
            self._collapses = False  # it takes all documents without a value for the same
        elif self._by_key and not self._have_one_value(hits):
            self._detail = "keys"  # a `.keyword` field has no value past 256 characters, and several come sorted
        elif self._detail != "documents" and self._lost_hits(reply, size):
            self._detail = "documents"
            self._can_fetch_later = False
        else:
            return read_rows(group, hits, self._by_key, self._options.get("collapse"))
        return None

    def _have_one_value(self, hits: list[Any]) -> bool:
        """Whether each hit has exactly one doc value for its key."""
        if self._by_key:
            return not [hit for hit in hits if hit.fields is None or len(hit.fields.values) != 1]
        return None not in [hit.get("fields", {}).get(self.group.key_values, [None])[0] for hit in hits]

    def _lost_hits(self, reply: SearchResponse[Any], size: int) -> bool:
        """A default search pipeline, which we may not be allowed to see, can drop hits that have no document."""
        total = reply.found.total
        return len(reply.hits) < min(size, total.value if total else 0) and not self._collapses and not reply.problem

    def _result(self, reply: SearchResponse[Any], rows: Rows, size: int) -> "LiveResult":
        group, total = self.group, reply.found.total
        count = len(rows.keys)
        if group.first.finds_neighbours and group.has_copies is None and count:
            group.has_copies = len(set(rows.keys)) < count
        own_scores, boosted = rows.scores_and_boosted(self.reading.boosts, are_boosted=self._cluster_boosts)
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
            aggregations=self._aggregations,
            extras=reply.extras(),
            problem=reply.problem or rows.problem(group),
            reader=self,
            rows=rows,
            pages=rows.count_pages(self.reading.identity),
            documents=dict(enumerate(reply.hits)) if self._detail == "documents" else {},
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
        labels = map(identity.label, ranked.keys)
        places: dict[str | int, int] = {}
        ranks = [places.setdefault(label or row, len(places) + 1) for row, label in enumerate(labels)]
        if self.engines[0].settings.collapse:
            ranked = replace(ranked, ranks=ranks)
        return ranked.head(ranks.index(depth + 1)) if len(places) > depth else ranked

    def document(self, row: int) -> Json:
        return self.reader.shown(self.documents[row], self.owner(row))
