"""One search, as it travels through the pipeline. A new option is a field here, and a line where it acts."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from zlib import crc32

from reranker.cluster.messages import encode
from reranker.config import LONGEST_TIMEOUT
from reranker.dsl.grammar import Json, as_list, has_key, without
from reranker.dsl.sorting import BY_SCORE, SortField, parse_sort
from reranker.dsl.source import SourceFilter
from reranker.errors import InputError
from reranker.formats.pages import LONGEST_QUERY

WINDOW = 10_000  # OpenSearch's default limit on from + size
MOST_CHUNKS = 100
# These only choose what is shown of a hit, so they can wait until its document is fetched.
FETCH_OPTIONS = {
    "highlight", "fields", "docvalue_fields", "stored_fields", "script_fields", "version", "seq_no_primary_term",
    "explain",
}  # fmt: skip
# With no other options than these, a query gives the same hits when it is asked again for fewer documents.
_REPEATABLE_OPTIONS = FETCH_OPTIONS | {"post_filter", "sort", "min_score", "track_scores", "stats", "indices_boost"}
_REPEATABLE_PARAMS = {"preference", "routing", "search_type", "request_cache"}
_VECTOR_SEARCHES = {"knn", "neural", "neural_sparse", "hybrid", "semantic", "sparse_vector", "text_expansion"}


@dataclass(slots=True)
class SearchRequest:
    """What to search for, and what to show.

    Args:
        query: plain text, which is never read as syntax, or a query DSL dict.
        size: how many hits to return.
        from_: how many to skip first.
        indices: which of the engines to search, by names and patterns. By default all.
        method: in place of the config's, as are `weights`, `depth` and `timeout`.
        filter: a clause, or a list of clauses, that every hit must pass.
        params: values for the engines' templates.
        source: as `_source` in OpenSearch.
        post_filter: as in OpenSearch. So are `highlight`, `aggs`, `typed_keys`, `sort`, `search_after`, `min_score`,
            `track_total_hits` and `ignore_unavailable`.
        explain: list every engine's copy of each hit.
        chunks: how many other matching chunks of its page to list with each hit.
        rerank: False skips the second stage.
        body: any other part of OpenSearch's search body, such as `collapse`, `rescore` or `suggest`.
        url_params: any other of its URL parameters, such as `routing`.
        query_string: a `query_string` clause that plain live engines run in place of `query`.
        has_query: False if the caller sent none, and `query` only stands in for it.
        pits: the point in time of each engine.
    """

    query: str | Json | None
    size: int = 10
    from_: int = 0
    _: KW_ONLY
    indices: str | None = None
    method: str | None = None
    weights: Mapping[str, float] | None = None
    depth: int | None = None
    timeout: float | None = None
    filter: Json | list[Json] | None = None
    params: Json | None = None
    source: Any = True
    post_filter: Json | None = None
    highlight: Json | None = None
    aggs: Json | None = None
    typed_keys: bool = False
    sort: Any = None
    search_after: list[Any] | None = None
    min_score: float | None = None
    track_total_hits: bool | int | None = None
    ignore_unavailable: bool = False
    explain: bool = False
    chunks: int = 0
    rerank: bool | None = None
    body: Json = field(default_factory=dict)
    url_params: dict[str, str] = field(default_factory=dict)
    query_string: Json | None = None
    has_query: bool = True
    pits: Mapping[str, Json] = field(default_factory=dict)

    filters: list[Json] = field(init=False)
    source_filter: SourceFilter = field(init=False)
    sort_fields: list[SortField] = field(init=False)
    options: Json = field(init=False)  # the parts of the body that each engine's search carries
    preference: str = field(init=False)
    has_vector_search: bool = field(init=False)  # in its query
    is_repeatable: bool = field(init=False)  # whether keys can be ranked first, and documents fetched afterwards
    vectors: dict[str, list[float]] = field(init=False)  # the query's embedding, by each model

    def __post_init__(self) -> None:
        self._check()
        self.filters = as_list(self.filter or None)
        self.source_filter = SourceFilter.parse(self.source)
        self.sort_fields = parse_sort(self.sort)
        self.options = without(self.body, ("suggest", "indices_boost"))
        for name in ("post_filter", "highlight", "sort", "search_after"):
            if getattr(self, name):
                self.options[name] = getattr(self, name)
        if self.min_score is not None:
            self.options["min_score"] = self.min_score
        # Replicas order ties differently. One query must always meet the same ones, or its pages would overlap.
        self.preference = f"q{crc32(encode(self.query)):x}"
        self.has_vector_search = has_key(self.query, _VECTOR_SEARCHES)
        self.is_repeatable = (
            self.options.keys() <= _REPEATABLE_OPTIONS
            and self.url_params.keys() <= _REPEATABLE_PARAMS
            and not self.has_vector_search
        )
        self.vectors = {}

    @property
    def dsl(self) -> Json | None:
        """The query, unless it is plain text."""
        if self.query_string is not None:
            return {"query_string": self.query_string}
        return self.query if isinstance(self.query, dict) else None

    @property
    def is_sorted_by_field(self) -> bool:
        return bool(self.sort_fields) and self.sort_fields[0] != BY_SCORE

    def whole_body(self) -> Json:
        """All the DSL that the caller sent, for checking."""
        query = {"bool": {"must": self.dsl or [], "filter": self.filters}}
        return self.body | self.options | {"query": query, "aggs": self.aggs or {}}

    def _check(self) -> None:
        is_blank = not self.query or (isinstance(self.query, str) and self.query.isspace())
        has_section = self.query is None and not self.body.keys().isdisjoint(("knn", "retriever"))
        if not has_section and (is_blank or not isinstance(self.query, str | dict)):
            raise InputError("the query is empty: give some text, or a query DSL dict")
        if isinstance(self.query, str) and len(self.query) > LONGEST_QUERY:
            raise InputError(f"the query is over {LONGEST_QUERY:,} characters: shorten it")
        if not _is_count(self.size) or not _is_count(self.from_):
            raise InputError("`size` and `from_` must be whole numbers, 0 or more")
        if self.depth is not None and not (_is_count(self.depth) and 1 <= self.depth <= WINDOW):
            raise InputError(f"`depth` must be a whole number from 1 to {WINDOW:,}")
        if not _is_count(self.chunks) or self.chunks > MOST_CHUNKS:
            raise InputError(f"`chunks` must be a whole number from 0 to {MOST_CHUNKS}")
        if self.timeout is not None and not _is_timeout(self.timeout):
            raise InputError("`timeout` must be a number of seconds, above 0 and at most a day")
        if self.search_after and self.from_:
            raise InputError("`from_` must be 0 with `search_after`")
        own = self.body.keys() & {"query", "size", "from", "_source", "aggs", "aggregations", "sort", "min_score"}
        if own:
            raise InputError(f"`body` has [{min(own)}]: pass that as an argument of its own")


def _is_count(number: Any) -> bool:
    return isinstance(number, int) and number >= 0


def _is_timeout(seconds: Any) -> bool:
    return isinstance(seconds, int | float) and 0 < seconds <= LONGEST_TIMEOUT
