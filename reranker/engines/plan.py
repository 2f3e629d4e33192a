"""How a group of live engines is asked for one search: the bodies of its requests."""

from math import ceil
from typing import Literal

from reranker.cluster.messages import Search
from reranker.dsl.filtering import filtered
from reranker.dsl.grammar import Json, has_key, without
from reranker.engines.engine import Engine, Reading
from reranker.engines.group import EngineGroup
from reranker.engines.live import LiveEngine
from reranker.engines.request import FETCH_OPTIONS, SearchRequest

# What the first request returns of each hit. Doc values open no stored document, so they are much the fastest.
Detail = Literal["doc values", "keys", "documents"]
_FOR_ORDER = {"sort", "search_after", "min_score"}
_OWN_FIELDS = {"fields", "docvalue_fields", "stored_fields", "script_fields"}


class Plan:
    """Every request goes through the same target, query and filters. A reader changes the plan as replies come."""

    def __init__(self, group: EngineGroup, request: SearchRequest, reading: Reading, at_once: bool = False) -> None:
        """With `at_once`, every request reads whole documents, and none is left to fetch."""
        self.group, self.request, self.reading = group, request, reading
        options = request.options
        if reading.is_fused:
            options = without(options, _FOR_ORDER)
        self.options = group.options(request, options)
        # A join needs ids for its inner hits, and `percolate` adds a field to each hit.
        self._makes_fields = has_key(request.dsl, {"inner_hits", "percolate"})
        self._pit = request.pits.get(group.first.name)
        self.can_fetch_later = request.is_repeatable and not (at_once or group.has_pipeline)
        self.detail = self._first_detail()
        self.collapses = self._can_collapse()
        # One engine's boost changes no order, so the cluster need not know of it.
        self.cluster_boosts = len(group.engines) > 1 or not _FOR_ORDER.isdisjoint(options)
        self.query: Json | None = None
        self.aggregations: Json | None = None  # once a reply has had them
        self._source = group.source_filter(reading.source)
        self._document_source = self._source.widened(self._own_paths())
        self._added = self._added_parts()

    @property
    def by_key(self) -> bool:
        return self.detail == "doc values"

    def first_size(self) -> int:
        """A little more than is needed, in case of copies. Where the size shapes the result, exactly that."""
        pages, group = self.reading.pages, self.group
        is_exact = not self.can_fetch_later or group.first.finds_neighbours or not group.key_paths
        spare = 1 if self.reading.with_documents else 0
        return min(pages if is_exact or not pages else ceil(pages * group.documents_per_page) + spare, group.window)

    def list_request(self, size: int) -> Search:
        group, request, options = self.group, self.request, self.options
        body: Json
        if self.detail == "documents":
            body = options | {"_source": self._document_source.to_dsl()}
        else:
            body = without(options, FETCH_OPTIONS)
            if self.by_key:
                body |= {"stored_fields": "_none_", "docvalue_fields": [group.key_values]}
            else:
                body["_source"] = self._own_paths() or False
        if group.unstored_keys and not self.by_key:
            body["docvalue_fields"] = [*body.get("docvalue_fields", ()), *group.unstored_keys]
        if request.track_total_hits is not None:
            body["track_total_hits"] = request.track_total_hits
        search = self._search(self.query, size, body, key_field=group.key_values if self.by_key else None)
        if not self.reading.with_facets or len(group.engines) == 1 or self.aggregations is not None:
            return search
        params = {**search.params, "typed_keys": "true"} if request.typed_keys else search.params
        return search._replace(body=search.body | {"aggs": request.aggs}, params=params)

    def fetch_request(self, values: list[str], size: int) -> Search:
        group = self.group
        body: Json = self.options | {"_source": self._source.to_dsl(), "track_total_hits": False}
        wanted = {"terms": {group.key_values: values}} if self.by_key else {"ids": {"values": values}}
        if self.by_key:
            body["docvalue_fields"] = [*body.get("docvalue_fields", ()), group.key_values]
        query = words = self.query or {}
        if group.first.finds_neighbours:  # the vector search is not run again
            words = group.first.words_query(self.request)
            query = {"bool": {"filter": group.first.all_filters(self.request)}}
            size += 1  # which shows whether a key has several documents
            body.pop("min_score", None)
        if "highlight" in body:  # without a query of its own, it would also mark the keys
            body["highlight"] = {"highlight_query": words} | body["highlight"]
        search = self._search(filtered(query, [wanted]), size, body)
        if group.first.finds_neighbours and self.collapses:  # that would hide a key's other documents
            del search.body["collapse"]
        return search._replace(is_combined=False)

    def shown(self, hit: Json, owner: Engine) -> Json:
        """A hit as the caller asked for it, without what was added for our own use."""
        hit = hit.copy()
        for name in self._added:
            hit.pop(name, None)
        if isinstance(owner, LiveEngine) and owner.renamer:
            hit = owner.renamer.restore_hit(hit)
        if self._document_source != self.reading.source and "_source" in hit:
            hit["_source"] = self.reading.source.apply(hit["_source"])
        return hit

    def _first_detail(self) -> Detail:
        is_wanted = self.reading.with_documents and not self.group.unstored_keys
        return "documents" if is_wanted or not self.can_fetch_later else self.key_detail()

    def key_detail(self) -> Detail:
        group = self.group
        needs_ids = group.first.finds_neighbours and group.has_copies is not False  # to fetch the right chunk
        needs_more = needs_ids or self.reading.identity.content or self._shows_fields()
        return "doc values" if group.key_values and not needs_more else "keys"

    def _shows_fields(self) -> bool:
        """If so, the key's doc values would show among them."""
        return self._makes_fields or not _OWN_FIELDS.isdisjoint(self.options)

    def _can_collapse(self) -> bool:
        group = self.group
        if not group.key_values or self.reading.with_copies or not self.can_fetch_later:
            return False
        is_useful = len(group.engines) > 1 and not group.has_own_keys and not self._shows_fields()
        return group.first.settings.collapse or (is_useful and not self.reading.identity.keeps_some_apart)

    def _added_parts(self) -> list[str]:
        options, added = self.options, ["_score"]
        if "sort" not in options:
            added.append("sort")
        if not self._shows_fields() and "collapse" not in options:
            added.append("fields")
        if options.get("stored_fields") in ("_none_", ["_none_"]):
            added += ["_id", "_routing", "_ignored"]
        return added

    def _search(self, query: Json | None, size: int, body: Json, key_field: str | None = None) -> Search:
        group, request, first = self.group, self.request, self.group.first
        if self._pit and query:  # which may cover other engines' indices too
            query = filtered(query, [{"terms": {"_index": sorted(group.owners)}}])
        body |= group.boosted(request, query, self.reading.boosts if self.cluster_boosts else {})
        body["size"] = size
        if self.reading.index_boosts:
            body["indices_boost"] = self._index_boosts(body.get("indices_boost", []))
        if body.get("stored_fields") in ("_none_", ["_none_"]) and not key_field:
            body["stored_fields"] = []
        if self.collapses:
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
