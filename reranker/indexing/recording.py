"""Stores result pages as recorded engines."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from reranker.cluster.connection import Cluster, path
from reranker.cluster.mappings import stamp
from reranker.errors import InputError
from reranker.formats.pages import LONGEST_QUERY, Page, page_id
from reranker.indexing import writing
from reranker.indexing.writing import Document, Layout, Progress

_TEXT = {"type": "text", "index_options": "freqs"}  # searched by word only
_PROPERTIES = {
    "query": {"type": "text", "fields": {"raw": {"type": "keyword"}}},
    "query_id": {"type": "keyword", "ignore_above": 1000},
    "title": _TEXT,
    "snippet": _TEXT,
    "other": {"type": "object", "enabled": False},
}


class Recorded(NamedTuple):
    written: int
    unchanged: int


class Recorder:
    """Writes the pages of some engines. Everything that can be refused is checked before the first write."""

    def __init__(self, cluster: Cluster, layout: Layout, engines: Iterable[str], key: str = "url") -> None:
        self._cluster, self._layout, self._key = cluster, layout, key
        self.indices = layout.indices(engines)
        self._stamps = writing.existing(cluster, self.indices, "recorded")

    def missing(self, engine: str, queries: Iterable[str]) -> list[str]:
        """The queries that the engine has no page for."""
        if engine not in self._stamps:
            return list(queries)
        wanted = ((self.indices[engine], page_id(query), query) for query in queries)
        return [query for (_, _, query), source in writing.stored(self._cluster, wanted) if not source]

    def record(self, pages: Mapping[str, Sequence[Page]], replace: bool, progress: Progress) -> Recorded:
        documents = {engine: self._documents(engine, own) for engine, own in pages.items()}
        columns = {engine: set().union(*(page.columns() for page in own)) for engine, own in pages.items()}
        for engine, own in columns.items():
            if self._key != "url" and self._key.split(".")[0] not in own:
                raise InputError(f"the results of {engine} have no {self._key!r} column: choose another key")
            if (key := self._stamps.get(engine, {}).get("key", self._key)) != self._key:
                raise InputError(f"{self.indices[engine]} has the key {key!r}: pass --key {key}, or another prefix")
        fresh = [document for engine, own in documents.items() if engine not in self._stamps for document in own]
        known = [document for engine, own in documents.items() if engine in self._stamps for document in own]
        unchanged = 0
        for document, source in writing.stored(self._cluster, known):
            if source and _is_same(document, msgspec.json.decode(source, type=Page), replace):
                unchanged += 1
            else:
                fresh.append(document)
        progress(unchanged)
        self._prepare(columns)
        writing.write(self._cluster, fresh, progress)
        return Recorded(len(fresh), unchanged)

    def refresh(self) -> None:
        writing.refresh(self._cluster, [self.indices[engine] for engine in self._stamps])

    def _documents(self, engine: str, pages: Sequence[Page]) -> list[Document]:
        by_id: dict[str, Page] = {}
        for page in pages:
            if not page.query:
                mend = f"pass --topics with the text of {page.query_id}" if page.query_id else "pass --query"
                raise InputError(f"a query of {engine} has no text: {mend}")
            if len(page.query) > LONGEST_QUERY:
                raise InputError(f"a query of {engine} is over {LONGEST_QUERY:,} characters: shorten it")
            if (other := by_id.setdefault(page_id(page.query), page)) is not page:
                raise InputError(_shared(page, other))
        return [(self.indices[engine], id_, page) for id_, page in by_id.items()]

    def _prepare(self, columns: Mapping[str, set[str]]) -> None:
        """Creates the indices that are new, and notes new columns in the others."""
        metas = {
            engine: stamp(
                "recorded", engine, self._key, list(own.union(self._stamps.get(engine, {}).get("columns", ())))
            )
            for engine, own in columns.items()
        }
        new = {self.indices[engine]: meta for engine, meta in metas.items() if engine not in self._stamps}
        bodies = {i: {"mappings": {"_meta": m, "dynamic": False, "properties": _PROPERTIES}} for i, m in new.items()}
        writing.create(self._cluster, bodies, self._layout)
        for engine, meta in metas.items():
            if self._stamps.get(engine, meta["reranker"]) != meta["reranker"]:
                self._cluster.json("PUT", path(self.indices[engine], "_mapping"), {"_meta": meta})
            self._stamps[engine] = meta["reranker"]


def _is_same(document: Document, before: Page, replace: bool) -> bool:
    index, _, page = document
    if before == msgspec.structs.replace(page, query=before.query, query_id=page.query_id or before.query_id):
        return True
    if replace:
        return False
    if page.query_id and before.query_id and page.query_id != before.query_id:
        raise InputError(f"{_shared(page, before)}, or pass --replace")
    raise InputError(f"{index} has a different page for {page.query!r}: pass --replace to overwrite it")


def _shared(page: Page, other: Page) -> str:
    return f"queries {other.query_id} and {page.query_id} are both {page.query!r} and would share a page: drop one"
