"""How many documents of an engine have each word. `auto` judges by that how well the engine suits a query."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from time import monotonic

from reranker.cluster.messages import Search, Task, TermVectors
from reranker.dsl.grammar import Json
from reranker.engines.live import LiveEngine
from reranker.errors import ClusterError, DeadlineExceeded

FRESH_FOR = 30.0  # seconds
SAMPLE = 100_000  # documents of each shard that a count by a search looks at
SMALL_SHARD = 1000  # documents
MOST_FIELDS = 50
DROPPED = -1  # the count of a word that the analyzer drops
_SAME_REPLICA = {"preference": "term-counts"}


@dataclass(slots=True)
class TermCounts:
    """Of one engine's fields, as one caller may see them."""

    engine: LiveEngine
    fields: list[str]
    filters: list[Json]
    has_hidden: bool  # a filter or the caller's role may hide documents, so only a search may count
    documents: int = 0
    length: float | None = None  # distinct words in the average document
    counts: dict[str, int] = field(default_factory=dict)
    total_words: int | None = None  # known only with term vectors, as are `occurrences`
    occurrences: dict[str, int] = field(default_factory=dict)
    stale_at: float = 0.0
    _size: tuple[int, int] | None = None  # documents and shards, when last measured

    @property
    def has_small_shards(self) -> bool:
        """Each shard scores by its own counts, which are then too few to agree with the index's."""
        documents, shards = self._size or (0, 0)
        return shards > len(self.engine.indices) and documents < SMALL_SHARD * shards

    def update(self, words: Sequence[str]) -> Task[None]:
        """Counts the words that are not known yet."""
        if monotonic() >= self.stale_at:
            yield from self._measure()
        lacking = [word for word in words if word not in self.counts]
        if lacking and self.total_words:
            yield from self._count_by_term_vectors(lacking)
        elif lacking:
            yield from self._count_by_search(lacking)

    def _measure(self) -> Task[None]:
        """Term vectors are the fastest way to count. But they see one shard, and hidden and deleted documents too."""
        size, statistics = None, []
        if not self.has_hidden:
            reply = yield Search(self.engine.target, {"size": 0, "track_total_hits": True}, _SAME_REPLICA)
            size = reply.found.total.value, reply.shards.get("total", 0)
        if size and size != self._size:
            statistics = yield from self._field_statistics()
        if not size or size != self._size:
            counted = max((own["doc_count"] for own in statistics), default=0)
            is_whole = bool(counted) and size == (counted, 1) and not self.filters
            self.length = sum(own["sum_doc_freq"] for own in statistics) / counted if counted else None
            self.total_words = sum(own["sum_ttf"] for own in statistics) if is_whole else None
            self.documents = counted if is_whole else 0
            self.counts, self.occurrences, self._size = {}, {}, size
        self.stale_at = monotonic() + FRESH_FOR

    def _field_statistics(self) -> Task[list[Json]]:
        """Empty where they may not be read, or would count documents that the user's role hides."""
        try:
            if self.engine.may_be_limited and (yield from self.engine.role_hides_documents()):
                self.has_hidden = True
                return []
            vectors = yield self._term_vectors("a1", "field_statistics")
        except DeadlineExceeded:
            raise
        except ClusterError:
            return []
        return [own.field_statistics for own in vectors.values() if own.field_statistics]

    def _term_vectors(self, text: str, statistics: str) -> TermVectors:
        document = dict.fromkeys(map(self.engine.stored_field, self.fields), text)
        options = {"doc": document, "fields": self.fields, "positions": False, "routing": "0"}
        options |= {"field_statistics": False, statistics: True}
        target = self.engine.target if len(self.engine.indices) == 1 else min(self.engine.indices)
        return TermVectors(min(self.engine.indices) if "*" in target else target, options)

    def _count_by_term_vectors(self, words: list[str]) -> Task[None]:
        """Offsets say which word each term was made from, whatever the analyzer."""
        vectors = yield self._term_vectors(" ".join(words), "term_statistics")
        word_at = _word_at_each_offset(tuple(words))
        by_field = []
        for vector in vectors.values():
            rarest: dict[str, tuple[int, int]] = {}  # of each word's terms: its documents and occurrences
            for term in vector.terms.values():
                counts = term.doc_freq, term.ttf
                for token in term.tokens:
                    word = word_at[token.start_offset % len(word_at)]  # a field that is copied to has the text again
                    rarest[word] = min(counts, rarest.get(word, counts))
            by_field.append(rarest)
        for word in words:
            own = [rarest[word] for rarest in by_field if word in rarest]
            self.occurrences[word] = sum(occurrences for _, occurrences in own)
            self.counts[word] = max(own)[0] if own and len(own) == len(by_field) else DROPPED

    def _count_by_search(self, words: list[str]) -> Task[None]:
        def having(word: str, if_dropped: str) -> Json:
            options = {"fields": self.fields, "operator": "and", "zero_terms_query": if_dropped, "lenient": True}
            return {"multi_match": {"query": word, **options}}

        buckets = [{"match_all": {}}, *(having(word, way) for word in words for way in ("none", "all"))]
        body = {
            "size": 0,
            "query": {"bool": {"filter": self.filters}},
            "terminate_after": SAMPLE,
            "aggs": {"words": {"filters": {"filters": buckets}}},
        }
        reply = yield Search(self.engine.target, body, _SAME_REPLICA)
        if reply.problem:
            raise reply.problem
        self.documents, *counts = (bucket["doc_count"] for bucket in reply.aggregations["words"]["buckets"])
        for word, count, if_dropped in zip(words, counts[::2], counts[1::2], strict=True):
            self.counts[word] = count if count == if_dropped else DROPPED


@lru_cache(16)
def _word_at_each_offset(words: tuple[str, ...]) -> list[str]:
    """Offsets count UTF-16 units, in the words joined by spaces."""
    return [word for word in words for _ in range(len(word.encode("utf-16-le")) // 2 + 1)]
