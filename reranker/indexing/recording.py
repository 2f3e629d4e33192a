"""Stores result pages as recorded engines."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import msgspec

from reranker.cluster.connection import Cluster, path
from reranker.cluster.mappings import stamp
from reranker.errors import InputError
from reranker.formats.pages import LONGEST_QUERY, Page, page_id
from reranker.indexing import writing
from reranker.indexing.indices import Layout, create, existing, refresh
from reranker.indexing.writing import Document, Progress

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
    """Writes the pages of some engines. Everything that can be refused is checked before the first write.

    Args:
        cluster: Where the pages go.
        layout: Names and spreads the engines' indices.
        engines: The names of all engines that will be written.
        key: The column that identifies a result.
    """

    def __init__(self, cluster: Cluster, layout: Layout, engines: Iterable[str], key: str = "url") -> None:
        self._cluster, self._layout, self._key = cluster, layout, key
        self._page_id = cache(page_id)  # the engines mostly have the same queries
        self.indices = layout.indices(engines)
        self._stamps = existing(cluster, self.indices, "recorded")

    def missing(self, engine: str, queries: Iterable[str]) -> list[str]:
        """Those of `queries` that `engine` has no page for."""
        if engine not in self._stamps:
            return list(queries)
        wanted = ((self.indices[engine], self._page_id(query), query) for query in queries)
        return [query for (_, _, query), source in writing.stored(self._cluster, wanted) if not source]

    def record(self, pages: Mapping[str, Sequence[Page]], *, replace: bool, progress: Progress) -> Recorded:
        """Writes the pages that are not stored yet.

        Args:
            pages: Each engine's pages.
            replace: Overwrite a stored page that differs. Otherwise it is an error.
            progress: Is told how many more pages are done.
        """
        documents = {engine: self._documents(engine, own) for engine, own in pages.items()}
        columns = {engine: set().union(*(page.columns() for page in own)) for engine, own in pages.items()}
        for engine, own in columns.items():
            self._check_key(engine, own)
        changed = [document for engine, own in documents.items() for document in self._changed(engine, own, replace)]
        unchanged = sum(map(len, documents.values())) - len(changed)
        progress(unchanged)
        self._prepare(columns)
        writing.write(self._cluster, changed, progress)
        return Recorded(len(changed), unchanged)

    def refresh(self) -> None:
        """Makes the written pages searchable."""
        refresh(self._cluster, [self.indices[engine] for engine in self._stamps])

    def _documents(self, engine: str, pages: Sequence[Page]) -> list[Document]:
        by_id: dict[str, Page] = {}
        for page in pages:
            if not page.query:
                fix = f"set `topics` to a file with the text of {page.query_id}" if page.query_id else "set `query`"
                raise InputError(f"a query of {engine} has no text: {fix}")
            if len(page.query) > LONGEST_QUERY:
                raise InputError(f"a query of {engine} is over {LONGEST_QUERY:,} characters: shorten it")
            other = by_id.setdefault(self._page_id(page.query), page)
            if other is not page:
                raise InputError(_shared(page, other))
        return [(self.indices[engine], id_, page) for id_, page in by_id.items()]

    def _check_key(self, engine: str, columns: set[str]) -> None:
        if self._key != "url" and self._key.split(".")[0] not in columns:
            raise InputError(f"the results of {engine} have no {self._key!r} column: choose another `key`")
        key = self._stamps.get(engine, {}).get("key", self._key)
        if key != self._key:
            raise InputError(f"{self.indices[engine]} has the key {key!r}: set `key` to it, or use another `prefix`")

    def _changed(self, engine: str, documents: list[Document], replace: bool) -> list[Document]:
        """The documents that are new, or that replace a different page."""
        if engine not in self._stamps:
            return documents
        pairs = writing.stored(self._cluster, documents)
        return [document for document, source in pairs if _needs_writing(document, source, replace)]

    def _prepare(self, columns: Mapping[str, set[str]]) -> None:
        """Creates the indices that are new, and notes new columns in the others."""
        metas, bodies = {}, {}
        for engine, own in columns.items():
            known = self._stamps.get(engine, {}).get("columns", ())
            metas[engine] = stamp("recorded", engine, self._key, list(own.union(known)))
            if engine not in self._stamps:
                mappings = {"_meta": metas[engine], "dynamic": False, "properties": _PROPERTIES}
                bodies[self.indices[engine]] = {"mappings": mappings}
        create(self._cluster, bodies, self._layout)
        for engine, meta in metas.items():
            if engine in self._stamps and self._stamps[engine] != meta["reranker"]:
                self._cluster.json("PUT", path(self.indices[engine], "_mapping"), {"_meta": meta})
            self._stamps[engine] = meta["reranker"]


def _needs_writing(document: Document, stored: msgspec.Raw, replace: bool) -> bool:
    if not stored:
        return True
    index, _, page = document
    before = msgspec.json.decode(stored, type=Page)
    if before == msgspec.structs.replace(page, query=before.query, query_id=page.query_id or before.query_id):
        return False
    if replace:
        return True
    if page.query_id and before.query_id and page.query_id != before.query_id:
        raise InputError(f"{_shared(page, before)}, or use `replace`")
    raise InputError(f"{index} has a different page for {page.query!r}: use `replace` to overwrite it")


def _shared(page: Page, other: Page) -> str:
    return f"queries {other.query_id} and {page.query_id} are both {page.query!r} and would share a page: remove one"
