"""Recorded engines: a query's page is one document, got by its id."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import log

import msgspec

from reranker.cluster.discovery import matches
from reranker.cluster.messages import Get, Search, Task
from reranker.engines.query import FetchOptions, Json
from reranker.engines.resolution import Engine
from reranker.engines.results import Answer
from reranker.errors import ClusterError, InputError
from reranker.formats.pages import Page, page_id
from reranker.fusion.lists import RankedList
from reranker.identity.content import words
from reranker.identity.urls import target

TEXT_PAGES = 20  # how many of an engine's pages a search by title and snippet reads
_HIGHLIGHT_OPTIONS = {"fields", "pre_tags", "post_tags", "encoder", "number_of_fragments", "fragment_size"}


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


@dataclass(slots=True)
class RecordedAnswer(Answer):
    text: str = field(kw_only=True)
    has_query: bool = field(kw_only=True, default=False)

    def holds(self, position: int) -> bool:
        return True

    def document(self, position: int, showing: FetchOptions) -> tuple[Json, Json]:
        assert self.ranked.source
        row = self.ranked.source(position)
        if (link := target(row["url"])) != row["url"]:
            row |= {"url": link, "redirect_url": row["url"]}
        meta: Json = {
            "_index": self.engine.target,
            "_id": f"{self.engine.name}:{page_id(row['query'])[:12]}:{position + 1}",
        }
        if showing.highlight and (marked := _highlight(row, self.text, showing.highlight)):
            meta["highlight"] = marked
        return showing.filtered(row), meta


def ask(engine: Engine, text: str, id_: str, depth: int) -> Task[Answer]:
    raw = yield Get(engine.target, id_)
    if not raw:
        return RecordedAnswer(engine, RankedList([]), text=text)
    try:
        keys, stored = _KEYS.decode(raw), _Stored(raw)
    except msgspec.DecodeError as error:
        raise ClusterError(f"its page is damaged ({error}): index it again with --replace") from None
    if engine.key.path in ("url", "_id"):
        ranked = RankedList(keys.url[:depth], keys.rank[:depth], keys.score[:depth], keys.id[:depth], stored.row)
    else:
        ranked = stored.page.ranked(depth, engine.key.path)
    return RecordedAnswer(engine, ranked, len(keys.url) > depth, text=text, has_query=True)


def ask_by_text(engine: Engine, text: str, depth: int, preference: str) -> Task[Answer]:
    """For a query that was never recorded. The cluster finds the best pages, and their results are ranked by the
    query's words that they have, rare ones counting for more.
    """
    query = {"multi_match": {"query": text, "fields": ["title", "snippet"], "type": "most_fields"}}
    reply = yield Search({"index": engine.target, "preference": preference}, {"query": query, "size": TEXT_PAGES})
    pages = [msgspec.convert(hit.source, Page) for hit in reply.hits]
    results = [(key, page.row(at)) for page in pages for at, key in enumerate(page.ranked(key=engine.key.path).keys)]
    asked = set(words(text))
    held = [asked.intersection(words(f"{row.get('title', '')} {row.get('snippet', '')}")) for _, row in results]
    rarity = {word: log(1 + len(results) / count) for word, count in Counter(w for has in held for w in has).items()}
    scores = [sum(rarity[word] for word in sorted(has)) for has in held]
    best: dict[str | int, int] = {}
    for at in sorted(range(len(results)), key=lambda at: (-scores[at], results[at][1]["rank"])):
        if scores[at]:
            best.setdefault(results[at][0] or at, at)
    top = list(best.values())[:depth]
    ranked = RankedList(
        [results[at][0] for at in top], None, [scores[at] for at in top], None, lambda n: results[top[n]][1]
    )
    return RecordedAnswer(engine, ranked, len(best) > depth or len(pages) == TEXT_PAGES, reply.problem, text=text)


def queries(engines: Sequence[Engine], prefix: str | None, most: int) -> Task[list[str]]:
    """Recorded queries, in alphabetical order: all, or those that have the words typed so far."""
    header = {"index": ",".join(engine.target for engine in engines), "ignore_unavailable": True}
    typed = {"match_bool_prefix": {"query": {"query": prefix, "operator": "and"}}} if prefix else {"match_all": {}}
    body: Json = {"query": typed, "size": min(most, 5000), "sort": ["query.raw"], "_source": ["query"]}
    found: dict[str, str] = {}
    while len(found) < most:
        reply = yield Search(header, body)
        if reply.problem:
            raise ClusterError(reply.problem, 503)
        texts = [hit.source["query"] for hit in reply.hits]
        found |= {page_id(text): text for text in texts}
        if len(texts) < body["size"]:
            break
        body = body | {"search_after": texts[-1:]}
    return list(found.values())[:most]


def check_highlight(highlight: Json) -> None:
    options = {*highlight, *(name for _, own in _highlight_fields(highlight) for name in own)}
    if unknown := options - _HIGHLIGHT_OPTIONS:
        raise InputError(f"recorded engines cannot honour [{min(unknown)}] in [highlight]: remove it")


def _highlight_fields(highlight: Json) -> Iterator[tuple[str, Json]]:
    fields = highlight.get("fields", {})
    for group in fields if isinstance(fields, list) else [fields]:
        if not isinstance(group, dict) or not all(isinstance(own, dict) for own in group.values()):
            raise InputError("[highlight] must give [fields] as an object of objects")
        yield from group.items()


def _highlight(row: Json, text: str, highlight: Json) -> dict[str, list[str]]:
    """Titles and snippets are short, so each is one fragment."""
    asked, marked = set(words(text)), {}
    for pattern, own in _highlight_fields(highlight):
        options = highlight | own
        tags = [options.get("pre_tags") or "<em>", options.get("post_tags") or "</em>"]
        before, after = (tag[0] if isinstance(tag, list) else tag for tag in tags)
        escape = html.escape if options.get("encoder") == "html" else str
        for name in (name for name in ("title", "snippet") if matches(pattern, name)):
            parts = [(escape(part), part.casefold() in asked) for part in re.split(r"(\w+)", row.get(name, ""))]
            if any(is_match for _, is_match in parts):
                marked[name] = ["".join(f"{before}{part}{after}" if is_match else part for part, is_match in parts)]
    return marked
