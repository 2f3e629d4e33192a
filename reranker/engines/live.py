"""Live engines. They differ only in how they turn a request into a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from reranker.cluster.connection import path
from reranker.cluster.messages import Call, Search, Task, encode, item_error
from reranker.config import VectorConfig
from reranker.dsl.filtering import check_hybrid, filtered, with_k, with_vector_filters
from reranker.dsl.grammar import Json, as_list
from reranker.dsl.rename import Renamer
from reranker.dsl.source import SourceFilter
from reranker.dsl.text import QueryText, read_text
from reranker.engines import templates
from reranker.engines.engine import TEXT_TYPES, Engine
from reranker.engines.request import SearchRequest
from reranker.engines.retrieval_models import BY_SCORE_THEN_ID, FIELD, MODELS, Model, expanded
from reranker.errors import ClusterError, InputError
from reranker.fusion.votes import Scale
from reranker.patterns import matches_any


@dataclass(frozen=True, eq=False)
class LiveEngine(Engine):
    """An index as it stands. It runs the caller's DSL, or searches plain text in its fields."""

    kind: ClassVar[str] = "live"
    tiebreak: ClassVar[list[object] | None] = None  # a `sort` that fixes the order of equal scores
    search_type: ClassVar[str | None] = None
    finds_neighbours: ClassVar[bool] = False

    may_be_limited: bool = False  # the user who searches it may have a role that hides documents or fields

    @property
    def scale(self) -> Scale:
        return Scale("words")

    @cached_property
    def renamer(self) -> Renamer | None:
        return Renamer(self.name, self.settings.rename) if self.settings.rename else None

    @cached_property
    def signature(self) -> bytes:
        """Engines with the same signature make the same query of a request."""
        settings = self.settings
        own = settings.fields, settings.template, settings.vector, settings.rename, self._semantic_fields
        return encode([self.scale, own, self.filters, self.alias_filter])

    @cached_property
    def text_fields(self) -> list[str]:
        return [name for name, kind in self.field_types.items() if kind in TEXT_TYPES]

    def check(self, request: SearchRequest) -> None:
        """Whatever is wrong with its query, the cluster says."""

    def get(self, ids: Sequence[str], options: Json) -> Task[dict[str, Json]]:
        """A read by id ignores filters, and takes only one index. Elsewhere this searches for the ids."""
        wanted = SourceFilter.parse(options.get("_source", "stored_fields" not in options))
        asked: Json = self.translated(options) | {"_source": True if self.renamer else wanted.to_dsl()}
        documents: list[Json]
        if self.is_filtered or len(self.indices) > 1 or "*" in self.target:
            body: Json = {name: asked[name] for name in ("_source", "stored_fields") if name in asked}
            body |= {
                "size": min(len(ids) * len(self.indices), self.window),
                "version": True,
                "seq_no_primary_term": True,
            }
            body["query"] = filtered({"ids": {"values": ids}}, self.filters)
            reply = yield Search(
                self.target, body, {"routing": str(options["routing"])} if "routing" in options else {}
            )
            if reply.problem:
                raise reply.problem
            documents = [{name: hit[name] for name in hit if name != "_score"} | {"found": True} for hit in reply.hits]
        else:
            params: dict[str, str] = {
                name: str(asked.pop(name)) for name in ("preference", "realtime") if name in asked
            }
            docs = [{"_id": id_, **asked} for id_ in ids]
            documents = (yield Call("POST", path(self.target, "_mget"), {"docs": docs}, params))["docs"]
        for document in documents:
            if "error" in document:
                raise item_error(document["error"])
        if self.renamer:
            documents = list(map(self.renamer.restore_hit, documents))
            documents = [own | {"_source": wanted.apply(own.get("_source", {}))} for own in documents if own["found"]]
        return {document["_id"]: document for document in reversed(documents) if document["found"]}

    def role_hides_documents(self) -> Task[bool]:
        """Whether the user is under document-level security. No API says so, but the cluster then refuses `profile`."""
        try:
            yield Search(self.target, {"size": 0, "query": {"match_none": {}}, "profile": True})
        except ClusterError as error:
            if error.type == "security_exception" and error.status not in (401, 403):
                return True
            if error.status != 400:  # a service that has no `profile` answers with that
                raise
        return False

    def searched_fields(self, named: list[str]) -> list[str]:
        """The text fields that a query searches, if it names these ones (callers' names) or none."""
        patterns = [own for name in named for own in self.renamer.fields(name)] if self.renamer else named
        patterns = [pattern.partition("^")[0] for pattern in patterns or self.settings.fields]
        return [name for name in self.text_fields if not patterns or matches_any(patterns, name)]

    def rerank_fields(self) -> list[str]:
        stored = dict.fromkeys(map(self.stored_field, self.searched_fields([])))
        fields = {name: None for name in stored if name not in self.key.paths}
        return list(self.renamer.restore_names(fields) if self.renamer else fields)

    def stored_field(self, name: str) -> str:
        """The field of `_source` that a sub-field is made from."""
        parent = name.rpartition(".")[0]
        return parent if parent in self.field_types else name

    def translated(self, body: Json) -> Json:
        return self.renamer.body(body) if self.renamer else body

    def all_filters(self, request: SearchRequest) -> list[Json]:
        """Its own and the request's."""
        return [*self.filters, *self.callers_filters(request.filters)]

    def callers_filters(self, filters: list[Json]) -> list[Json]:
        """In the engine's own names. A vector search among them looks only at what the engine's filters let through."""
        own = self.renamer.query(filters) if self.renamer else filters
        within: list[Json] = with_vector_filters(own, self.filters + as_list(self.alias_filter))
        return within

    def query(self, request: SearchRequest, size: int) -> Task[Json | None]:
        """The query with all its filters, for a list of `size` documents. Only feedback needs requests to build it."""
        yield from ()
        if request.query is None:
            return None
        query, filters = self.words_query(request), self.all_filters(request)
        if request.has_vector_search:
            query = with_vector_filters(with_k(query, size), filters + as_list(self.alias_filter))
            if self.has_filtered_alias:
                check_hybrid(query)
        return filtered(query, filters)

    def words_query(self, request: SearchRequest) -> Json:
        fields = self.settings.fields
        if request.dsl is None:
            return self._plain_text(str(request.query))
        query: Json = self.renamer.query(request.dsl) if self.renamer else request.dsl
        if request.query_string is not None and fields and "default_field" not in request.query_string:
            return {"query_string": query["query_string"] | {"fields": fields}}
        return query

    def _plain_text(self, text: str) -> Json:
        fields = [name for name in self.settings.fields if name.partition("^")[0] not in self._semantic_fields]
        words = {"multi_match": {"query": text, "lenient": True, **({"fields": fields} if fields else {})}}
        if not self._semantic_fields:
            return words
        parts: list[Json] = [{"match": {name: text}} for name in self._semantic_fields]  # `multi_match` skips these
        return {"bool": {"should": [words, *parts] if fields or not self.settings.fields else parts}}

    @cached_property
    def _semantic_fields(self) -> list[str]:
        return [name for name in self.searched_fields([]) if self.field_types[name] == "semantic_text"]


@dataclass(frozen=True, eq=False)
class TemplateEngine(LiveEngine):
    """Puts the search's text into a query of its own."""

    @property
    def scale(self) -> Scale:
        return Scale("other", self.name)

    def check(self, request: SearchRequest) -> None:
        self._words(request)

    def query(self, request: SearchRequest, size: int) -> Task[Json | None]:
        yield from ()
        words = self._words(request)
        filters = self.all_filters(request) + self.callers_filters(as_list(words.filter))
        own = {"query": words.text, "filter": {"bool": {"filter": filters + as_list(self.alias_filter)}}}
        return filtered(templates.fill(self.settings.template or {}, (request.params or {}) | own), filters)

    def _words(self, request: SearchRequest) -> QueryText:
        who = f"the template of {self.name}"
        words = self.words(request, who, strict=True)
        fields = map(self.renamer.field, words.fields) if self.renamer else words.fields
        if field := templates.unsearched(self.settings.template or {}, fields):
            raise InputError(f"{who} does not search {field!r}: send plain text")
        return words


@dataclass(frozen=True, eq=False)
class ModelEngine(LiveEngine):
    """An index that `load` made for one retrieval model."""

    tiebreak: ClassVar[list[object] | None] = list(BY_SCORE_THEN_ID)
    search_type: ClassVar[str | None] = "dfs_query_then_fetch"  # so that the number of shards changes no score

    model: str = "bm25"

    @property
    def description(self) -> str:
        return f"{self.kind}, {self.model.partition('(')[0]}"

    @property
    def scale(self) -> Scale:
        return Scale("words", self.model)

    @cached_property
    def retrieval_model(self) -> Model:
        return MODELS.parse(self.model)()

    def query(self, request: SearchRequest, size: int) -> Task[Json | None]:
        filters = self.all_filters(request)
        if self.retrieval_model.expansion:
            words = self.words(request, f"the feedback engine {self.name}", strict=True)
            filters += self.callers_filters(as_list(words.filter))
            relevant = (request.params or {}).get("relevant")
            params = {"preference": request.preference, "search_type": str(self.search_type)}
            query = yield from expanded(self.retrieval_model, self.target, params, words.text, filters, relevant)
            return filtered(query, filters)
        if not isinstance(request.query, str):
            dsl = self.translated({"query": request.query})["query"]
            return dsl and filtered(dsl, filters)
        if self.settings.fields:
            return filtered(self._plain_text(request.query), filters)
        return filtered(self.retrieval_model.query(request.query), filters)

    def rerank_fields(self) -> list[str]:
        return ["title", FIELD]


@dataclass(frozen=True, eq=False)
class VectorEngine(LiveEngine):
    """Finds the nearest neighbours of the query's embedding. Its list ends at the depth."""

    finds_neighbours: ClassVar[bool] = True

    @property
    def vector(self) -> VectorConfig:
        assert self.settings.vector
        return self.settings.vector

    @property
    def description(self) -> str:
        return f"{self.kind}, dense"

    @property
    def scale(self) -> Scale:
        return Scale("vectors", f"{self.vector.model or ''}@{self.vector.url or ''}")

    def text(self, request: SearchRequest) -> QueryText:
        if isinstance(request.query, str):
            return QueryText(request.query)
        return read_text(request.query or {}, self.exact_fields)

    def query(self, request: SearchRequest, size: int) -> Task[Json | None]:
        yield from ()
        filters = self.all_filters(request) + self.callers_filters(as_list(self.text(request).filter))
        field, vector, k = self.vector.field, request.vectors[self.scale.name], max(size, 1)
        query: Json = {"knn": {field: {"vector": vector, "k": k}}}
        if self.field_types.get(field) == "dense_vector":
            query = {"knn": {"field": field, "query_vector": vector, "k": k, "num_candidates": k}}
        inside: Json = with_vector_filters(query, filters + as_list(self.alias_filter))
        return inside
