"""The pool of a `Reranker`: the top of every system, with a title and a passage whatever the fields are called."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reranker.evaluation.systems import NO_KEY, Systems
from reranker.formats.pages import Query
from reranker.fusion.lists import RankedList, Table, merge
from reranker.fusion.ranking import Hit
from reranker.identity.urls import is_url
from reranker.models.passages import best_passage

_TITLE_WORDS = ("title", "headline", "heading", "subject", "name", "label")  # the likeliest first
_LONGEST_TITLE = 300  # characters


def pool_tables(systems: Systems, topics: Mapping[str, str], depth: int) -> Iterator[tuple[Query, Table]]:
    """For each topic, a table of the first `depth` hits of every system, as `pooling.pool` takes it."""
    identity = systems.reranker.config.identity.build()
    fields = {name: engine.rerank_fields() for name, engine in systems.engines.items()}
    for topic, hits in systems.results(systems.all(), topics, depth, with_documents=True):
        query = Query(topic, topics[topic])
        lists = {name: _as_list(systems, query, own, fields) for name, own in hits.items()}
        yield query, merge(lists, identity, {})
    systems.warn_of_keys()


def _as_list(systems: Systems, query: Query, hits: list[Hit], fields: Mapping[str, Sequence[str]]) -> RankedList:
    """The links that were merged into a hit follow the hits, so that its grade holds for them too.

    A hit with no key is left out, as nothing could tie its grade to it.
    """
    rows = [(hit, hit.url, systems.doc_id(hit)) for hit in hits]
    rows = [(hit, url, id_) for hit, url, id_ in rows if id_ != NO_KEY]
    rows += [(hit, link, link) for hit, url, id_ in rows if id_ == url for link in hit.links]

    def source(row: int) -> dict[str, Any]:
        hit = rows[row][0]
        if hit.engine in systems.recorded:
            return hit.source
        title, text = title_and_text(hit, fields[hit.engine])
        return hit.source | {"title": title, "snippet": " ".join(best_passage(query.text, text).split())}

    return RankedList([key for _, key, _ in rows], ids=[id_ for _, _, id_ in rows], source=source)


def title_and_text(hit: Hit, searched: Sequence[str]) -> tuple[str, str]:
    """A hit's title, and the rest of its text.

    Args:
        hit: With its document.
        searched: The fields that its engine searches. If the document has none of them, all its strings count.
    """
    texts: dict[str, str] = {}
    for path, text in _strings(hit.source):
        is_link = is_url(text) and " " not in text
        if text.strip() and text != hit.url and not is_link:
            texts[path] = f"{texts[path]} {text}" if path in texts else text
    title_field = _title_field(texts)
    title = " ".join(texts.pop(title_field).split()) if title_field else ""
    own = [text for path, text in texts.items() if path in searched] or list(texts.values())
    return title, " ".join(sorted(dict.fromkeys(own), key=len, reverse=True))


def _title_field(texts: Mapping[str, str]) -> str | None:
    """A field that is named like a title. Failing that, the first short phrase that is not the main text."""
    short = [path for path, text in texts.items() if len(text) <= _LONGEST_TITLE]
    for word in _TITLE_WORDS:
        named = [path for path in short if word in _words(path)]
        if word in ("name", "label"):  # `author.name` is not the document's name
            named = [path for path in named if _words(path)[0] == word]
        if named:
            return min(named, key=len)
    main = max(texts, key=lambda path: len(texts[path]), default=None)
    others = [path for path in short if path != main]
    phrases = [path for path in others if " " in texts[path]]
    return next(iter(phrases or others), None)


def _words(path: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path)]


def _strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a document, with its dotted path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, path)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(item, f"{path}.{name}" if path else name)
