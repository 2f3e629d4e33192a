"""Recorded engines: a query's page is one document, read by its id."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import log
from typing import ClassVar

import msgspec

from reranker.cluster.messages import Get, Search, Task
from reranker.dsl.grammar import Json, without
from reranker.dsl.source import SourceFilter
from reranker.engines.engine import Engine, EngineResult, Reading
from reranker.engines.highlighting import check_highlight, highlight
from reranker.engines.request import SearchRequest
from reranker.errors import ClusterError, InputError
from reranker.formats.pages import Page, page_id
from reranker.fusion.lists import RankedList
from reranker.identity.content import words
from reranker.identity.rules import Identity
from reranker.identity.urls import target

TEXT_PAGES = 20  # how many of an engine's pages a search by title and snippet reads
_ID = re.compile(r"(?P<engine>.*):(?P<page>[0-9a-f]{32}):(?P<place>[1-9][0-9]{0,8})")
# What a recorded engine honours, or what has no effect on it.
_KNOWN_OPTIONS = {
    "highlight", "sort", "search_after", "min_score", "version", "seq_no_primary_term", "track_scores", "stats",
    "indices_boost", "explain",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class RecordedEngine(Engine):
    kind: ClassVar[str] = "recorded"

    @property
    def engines(self) -> Sequence[Engine]:
        return [self]

    def rerank_fields(self) -> list[str]:
        return ["title", "snippet"]

    def check(self, request: SearchRequest) -> None:
        who = f"the recorded engine {self.name}"
        unsupported = {
            "filter": self.words(request, who).filter or request.filters,
            "sort": request.is_sorted_by_field,
            "aggs": request.aggs,
            **without(request.body | request.options, _KNOWN_OPTIONS),
        }
        for name, value in unsupported.items():
            if value:
                raise InputError(f"[{name}] is not supported with {who}: remove it")
        check_highlight(request.highlight or {})

    def retrieve(self, request: SearchRequest, reading: Reading) -> Task[EngineResult]:
        text = request.query if isinstance(request.query, str) else self.words(request, self.name).text
        if reading.by_text:
            result = yield from self._by_text(text, reading.pages, request.preference)
        else:
            result = self._recorded((yield Get(self.target, page_id(text))), reading.pages)
        result.ranked.place(self.settings.base_url, private=self.settings.key is False)
        result.text, result.highlight, result.wanted = text, request.highlight, reading.source
        return result

    def get(self, ids: Sequence[str], options: Json) -> Task[dict[str, Json]]:
        documents, pages = {}, dict[str, msgspec.Raw]()
        for parts in filter(None, map(_ID.fullmatch, ids)):
            if parts["engine"] != self.name:
                continue
            if parts["page"] not in pages:
                pages[parts["page"]] = yield Get(self.target, parts["page"])
            place = int(parts["place"])
            result = self._recorded(pages[parts["page"]], place)
            result.wanted = SourceFilter.parse(options.get("_source", True))
            if len(result.ranked.keys) == place:
                documents[parts[0]] = result.document(place - 1) | {"found": True}
        return documents

    def _recorded(self, raw: msgspec.Raw, depth: int) -> "RecordedResult":
        if not raw:
            return RecordedResult([self], RankedList([]), total=0)
        try:
            keys, stored = _KEYS.decode(raw), _Stored(raw)
        except msgspec.DecodeError as error:
            raise ClusterError(f"its page is damaged ({error}): index it again with --replace") from None
        top = keys.url[:depth] if self.key.path in ("url", "_id") else stored.page.ranked(depth, self.key.path).keys
        ranked = RankedList(top, keys.rank[:depth], keys.score[:depth], keys.id[:depth], stored.row)
        return RecordedResult([self], ranked, has_more=len(keys.url) > depth, total=len(keys.url), has_query=True)

    def _by_text(self, text: str, depth: int, preference: str) -> Task["RecordedResult"]:
        """For a query that was never recorded. The cluster finds the best pages, and their results are ranked by the
        query's words that they have. Rare words count for more.
        """
        query = {"multi_match": {"query": text, "fields": ["title", "snippet"], "type": "most_fields"}}
        reply = yield Search(self.target, {"query": query, "size": TEXT_PAGES}, {"preference": preference})
        pages = [msgspec.convert(hit["_source"], Page) for hit in reply.hits]
        keys = [key for page in pages for key in page.ranked(key=self.key.path).keys]
        positions = [at for page in pages for at in range(len(page.url))]
        rows = [page.row(at) for page in pages for at in range(len(page.url))]
        asked = set(words(text))
        held = [asked.intersection(words(f"{row.get('title', '')} {row.get('snippet', '')}")) for row in rows]
        counts = Counter(word for own in held for word in own)
        scores = [sum(log(1 + len(rows) / counts[word]) for word in sorted(own)) for own in held]
        best: dict[str | int, int] = {}
        for at in sorted(range(len(rows)), key=lambda at: (-scores[at], rows[at]["rank"])):
            if scores[at]:
                best.setdefault(keys[at] or at, at)
        top = list(best.values())[:depth]
        ranked = RankedList([keys[at] for at in top], scores=[scores[at] for at in top])
        ranked.source = lambda place: rows[top[place]]
        return RecordedResult(
            [self],
            ranked,
            has_more=len(best) > depth,
            total=len(best),
            problem=reply.problem,
            positions=[positions[at] for at in top],
        )


@dataclass(slots=True, eq=False)
class RecordedResult(EngineResult):
    has_query: bool = False
    positions: Sequence[int] = ()  # of each row in its stored page, if they are from several
    text: str = ""
    highlight: Json | None = None
    wanted: SourceFilter = field(default=SourceFilter())

    def top(self, depth: int, identity: Identity) -> RankedList:
        return self.ranked.head(depth)

    def document(self, row: int) -> Json:
        assert self.ranked.source
        engine, source = self.engines[0], self.ranked.source(row)
        link = target(source["url"])
        if link != source["url"]:
            source = source | {"url": link, "redirect_url": source["url"]}
        place = 1 + (self.positions[row] if self.positions else row)
        id_ = f"{engine.name}:{page_id(source['query'])}:{place}"
        hit = {"_index": engine.target, "_id": id_, "_source": self.wanted.apply(source)}
        marked = self.highlight and highlight(source, self.text, self.highlight)
        return hit | {"highlight": marked} if marked else hit


class _Keys(msgspec.Struct, gc=False):
    """The part of a page that fusion needs."""

    url: list[str] = []
    rank: list[int] = []
    score: list[float | None] = []
    id: list[str | None] = []


_KEYS, _PAGE = msgspec.json.Decoder(_Keys), msgspec.json.Decoder(Page)


class _Stored:
    """A page that is decoded in full only if one of its results is shown."""

    def __init__(self, raw: msgspec.Raw) -> None:
        self._raw = raw

    @cached_property
    def page(self) -> Page:
        return _PAGE.decode(self._raw)

    def row(self, position: int) -> Json:
        return self.page.row(position)


def recorded_queries(engines: Sequence[Engine], prefix: str | None, most: int) -> Task[list[str]]:
    """In alphabetical order: all, or those that have the words typed so far."""
    targets = ",".join(engine.target for engine in engines)
    typed = {"match_bool_prefix": {"query": {"query": prefix, "operator": "and"}}} if prefix else {"match_all": {}}
    body: Json = {"query": typed, "size": min(most, 5000), "sort": ["query.raw"], "_source": ["query"]}
    found: dict[str, str] = {}
    while len(found) < most:
        reply = yield Search(targets, body, {"ignore_unavailable": "true"})
        if reply.problem:
            raise reply.problem
        texts = [hit["_source"]["query"] for hit in reply.hits]
        found |= {page_id(text): text for text in texts}
        if len(texts) < body["size"]:
            break
        body = body | {"search_after": texts[-1:]}
    return list(found.values())[:most]
