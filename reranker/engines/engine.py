"""What every engine has, and what the pipeline may ask of one."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import msgspec

from reranker.cluster.executor import Split
from reranker.cluster.mappings import KeyField
from reranker.cluster.messages import Task
from reranker.config import EngineConfig
from reranker.dsl.grammar import Json, as_list
from reranker.dsl.source import SourceFilter
from reranker.dsl.text import QueryText, read_text
from reranker.engines.request import WINDOW, SearchRequest
from reranker.errors import ClusterError, InputError, RerankerError
from reranker.fusion.lists import RankedList
from reranker.fusion.votes import Scale
from reranker.identity.rules import Identity

TEXT_TYPES = {"text", "match_only_text", "search_as_you_type", "semantic_text"}


@dataclass(frozen=True, eq=False)
class Engine(ABC):
    kind: ClassVar[str]

    name: str
    target: str  # the index, alias, data stream or pattern that is asked
    settings: EngineConfig = field(default_factory=EngineConfig)
    key: KeyField = field(default=KeyField("url"))
    indices: frozenset[str] = frozenset()  # all that are behind the target
    only: frozenset[str] = frozenset()  # those that the request names, if not all
    without: frozenset[str] = frozenset()  # those that vote through another engine
    field_types: Mapping[str, str] = field(default_factory=dict)
    vector_fields: tuple[str, ...] = ()  # left out of `_source` unless they are asked for
    window: int = WINDOW
    is_alias: bool = False
    is_index: bool = False  # the target is one plain index
    has_filtered_alias: bool = False
    alias_filter: Json | None = None  # if we may read it
    has_pipeline: bool = False  # a default search pipeline
    is_named: bool = True  # not just matched by a wildcard
    is_optional: bool = False  # if it is closed or gone, a search skips it, as the cluster does under a wildcard
    problem: RerankerError | None = None  # why it cannot be asked: an InputError if the config is at fault
    warning: str | None = None

    @property
    def cluster(self) -> str:
        return self.settings.cluster

    @property
    def is_filtered(self) -> bool:
        return self.has_filtered_alias or bool(self.settings.filter)

    @property
    def is_whole(self) -> bool:
        """Whether it is simply its indices, with no filter or query of its own."""
        return not (self.is_filtered or self.settings.template or self.settings.fields or self.settings.vector)

    @property
    def filters(self) -> list[Json]:
        """What every search of it must pass, besides its alias's filter."""
        filters = list(as_list(self.settings.filter or None))
        if self.only:
            filters.append({"terms": {"_index": sorted(self.only)}})
        if self.without:
            filters.append({"bool": {"must_not": {"terms": {"_index": sorted(self.without)}}}})
        return filters

    @property
    def searched_indices(self) -> frozenset[str]:
        return (self.only or self.indices) - self.without

    @property
    def has_own_settings(self) -> bool:
        """A weight or a depth does not count: those never change which engines vote."""
        return msgspec.structs.replace(self.settings, weight=None, depth=None) != EngineConfig()

    @property
    def exact_fields(self) -> set[str]:
        """The fields that hold no text, by the callers' names."""
        own = {name for name, kind in self.field_types.items() if kind not in TEXT_TYPES}
        renamed = self.settings.rename
        return (own - renamed.keys()) | {theirs for theirs in renamed if renamed[theirs] in own}

    @property
    def description(self) -> str:
        return self.kind

    @property
    def scale(self) -> Scale | None:
        """Which other engines' scores its own can be compared with. None if they may be absent or in any order."""
        return None

    @abstractmethod
    def check(self, request: SearchRequest) -> None:
        """Raises InputError for a request that it cannot honour."""

    @abstractmethod
    def get(self, ids: Sequence[str], options: Json) -> Task[dict[str, Json]]:
        """The documents that it has of these, by id. The options are those of a document in `_mget`."""

    @abstractmethod
    def rerank_fields(self) -> list[str]:
        """The fields that it searches, by the callers' names."""

    def words(self, request: SearchRequest, who: str, strict: bool = False) -> QueryText:
        """For an engine that takes text and no DSL. If `strict`, the query may have no options that shape scores."""
        if isinstance(request.query, str):
            return QueryText(request.query)
        found = read_text(request.query or {}, self.exact_fields)
        if not found.text:
            raise InputError(f"{who} takes plain text, or DSL with a match or multi_match: send that")
        if strict and found.options:
            raise InputError(f"{who} cannot honour {min(found.options)!r} in the query: remove it")
        return found


@dataclass(frozen=True, slots=True)
class Reading:
    """How much of a source's results to read, and how."""

    pages: int  # distinct ones
    identity: Identity
    source: SourceFilter  # what is wanted of a document that is shown
    is_fused: bool = False  # its scores will be fused, so `sort`, `search_after` and `min_score` are not for it
    with_documents: bool = False  # read the documents at once, as most will be shown
    with_copies: bool = False  # let the cluster collapse nothing
    with_facets: bool = False  # several engines' one request computes `aggs` too
    by_text: bool = False  # for recorded engines, when none has the query
    boosts: Mapping[str, float] = field(default_factory=dict)  # by engine
    index_boosts: Mapping[str, float] = field(default_factory=dict)  # by index, where one engine's indices differ
    search_type: str | None = None


@dataclass(slots=True, eq=False)
class EngineResult(ABC):
    """One source's answer, best first."""

    engines: Sequence[Engine]
    ranked: RankedList  # with each engine's own scores
    owners: Sequence[Engine] = ()  # each row's engine, if there are several
    boosted: Sequence[float | None] = ()  # each row's score after the boosts
    sort_values: Sequence[Sequence[object]] = ()
    has_more: bool = False
    is_at_limit: bool = False  # it has more, which cannot be read
    has_lost_hits: bool = False  # a search pipeline has dropped some
    total: int | None = None  # matching documents
    is_total_exact: bool = True
    max_score: float | None = None
    aggregations: Json | None = None
    extras: Json = field(default_factory=dict)  # what else the cluster said
    problem: ClusterError | None = None  # why the list may be incomplete

    def owner(self, row: int) -> Engine:
        return self.owners[row] if self.owners else self.engines[0]

    def ranks(self, identity: Identity) -> list[int]:
        """Each row's rank in its own engine's list. An engine that collapses copies counts pages."""
        keys = self.ranked.keys
        pages = map(identity.label, keys) if self.engines[0].settings.collapse else [""] * len(keys)
        places: dict[Engine, dict[str | int, int]] = defaultdict(dict)
        ranks = []
        for row, page in enumerate(pages):
            own = places[self.owner(row)]
            ranks.append(own.setdefault(page or row, len(own) + 1))
        return ranks

    @property
    def can_go_on(self) -> bool:
        return self.has_more and not self.is_at_limit and not self.problem

    @abstractmethod
    def top(self, depth: int, identity: Identity) -> RankedList:
        """The part of the list that votes."""

    def fetch(self, rows: Sequence[int]) -> "Task[EngineResult] | None":
        """A task that gets these rows' documents, if one is needed. If the index has changed, it gives a new result."""
        return None

    @abstractmethod
    def document(self, row: int) -> Json:
        """The row as a hit of OpenSearch's, less its score."""


class Source(Protocol):
    """One engine, or several that one request can search."""

    @property
    def engines(self) -> Sequence[Engine]: ...

    def __hash__(self) -> int: ...

    def retrieve(self, request: SearchRequest, reading: Reading) -> Task[EngineResult | Split]: ...
