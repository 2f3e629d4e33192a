"""Loads a document collection as one live engine for each retrieval model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import msgspec

from reranker.cluster.connection import Cluster, path
from reranker.cluster.mappings import stamp
from reranker.dsl.grammar import Json
from reranker.engines.retrieval_models import FIELD, MODELS, VECTOR_FIELD, index_body, vector_mapping
from reranker.errors import InputError
from reranker.formats.records import Record
from reranker.indexing import writing
from reranker.indexing.indices import Layout, create, existing, refresh
from reranker.indexing.writing import Document, Progress
from reranker.models.embedding import Embedder, load_embedder

_AS_NAME = str.maketrans("(=,", "---", ")")  # bm25(b=0.3) becomes bm25-b-0.3
_BATCH = 64  # documents that are embedded together


class Loader:
    """Checks a collection, and then loads it.

    Args:
        documents: Returns the collection. It is streamed and never held, so this is called once for each pass.
        models: The retrieval models, as in "bm25(k1=0.9)".
    """

    def __init__(self, documents: Callable[[], Iterable[Record]], models: Sequence[str]) -> None:
        specs = {str(spec): spec for spec in map(MODELS.parse, models)}
        uses = Counter(spec.name for spec in specs.values())
        self._models = {
            spec.name if uses[spec.name] == 1 else text.translate(_AS_NAME): spec for text, spec in specs.items()
        }
        self.engines = list(self._models)
        self._documents = documents
        self._columns: set[str] = set()
        self.count = 0
        for document in documents():  # a bad one must show before anything is written
            self._columns.update(document)
            self.count += 1
        names = {engine: spec().embedder for engine, spec in self._models.items()}
        if any(names.values()) and VECTOR_FIELD in self._columns:
            raise InputError(f"the documents have a column {VECTOR_FIELD!r}, where the vectors go: rename it")
        self.embedders: dict[str, Embedder] = {engine: load_embedder(name) for engine, name in names.items() if name}

    def load(self, cluster: Cluster, layout: Layout, replace: bool, progress: Progress) -> dict[str, str]:
        """Writes the documents that each engine lacks, and returns each engine's index.

        Args:
            cluster: Where the documents go.
            layout: Names and spreads the engines' indices.
            replace: Delete the indices that exist, and build them again.
            progress: Is told how many more documents are done.
        """
        indices = layout.indices(self._models)
        stamps = existing(cluster, indices, "live")
        if replace:
            for engine in stamps:
                cluster.json("DELETE", path(indices[engine]))
            stamps = {}
        for engine, about in stamps.items():
            if about["model"] != self._written_out(engine):
                raise InputError(f"{indices[engine]} was loaded as {about['model']}: use `replace` or another `prefix`")
        present = self._present(cluster, [indices[engine] for engine in stamps])
        bodies = {
            index: self._index_body(engine, cluster.is_elastic)
            for engine, index in indices.items()
            if engine not in stamps
        }
        create(cluster, bodies, layout)
        progress(sum(map(len, present.values())))
        writing.write(cluster, self._absent(indices, present), progress)
        refresh(cluster, list(indices.values()))
        for engine, index in indices.items():
            earlier_columns = stamps.get(engine, {}).get("columns", ())
            cluster.json("PUT", path(index, "_mapping"), self._meta(engine, earlier_columns, complete=True))
        return indices

    def _index_body(self, engine: str, is_elastic: bool) -> Json:
        body = index_body(self._models[engine]())
        if engine in self.embedders:
            dimensions = self.embedders[engine].embed_documents(["a"]).shape[1]
            body["mappings"]["properties"][VECTOR_FIELD] = vector_mapping(dimensions, is_elastic)
            body["settings"] |= {} if is_elastic else {"index.knn": True}
        body["mappings"] |= self._meta(engine, earlier_columns=(), complete=False)
        return body

    def _meta(self, engine: str, earlier_columns: Iterable[str], *, complete: bool) -> Json:
        columns = list(self._columns.union(earlier_columns))
        return {"_meta": stamp("live", engine, "id", columns, model=self._written_out(engine), complete=complete)}

    def _written_out(self, engine: str) -> str:
        """With every parameter, so that a later change of a default leaves the index as it is."""
        spec = self._models[engine]
        return str(type(spec)(spec.name, spec.function, MODELS.defaults(spec.name).params | spec.params))

    def _present(self, cluster: Cluster, indices: list[str]) -> dict[str, set[str]]:
        """The documents that need no writing. A second copy would count in the term statistics until merged away."""
        present: dict[str, set[str]] = defaultdict(set)
        wanted = ((index, document["id"], document) for index in indices for document in self._documents())
        for (index, id_, document), source in writing.stored(cluster, wanted):
            if not source:
                continue
            stored = msgspec.json.decode(source)
            if {name: stored[name] for name in stored if name != VECTOR_FIELD or name in document} != document:
                raise InputError(f"{index} has a different document {id_!r}: use `replace` to build the index again")
            present[index].add(id_)
        return present

    def _absent(self, indices: Mapping[str, str], present: Mapping[str, set[str]]) -> Iterator[Document]:
        documents = iter(self._documents())
        while batch := list(islice(documents, _BATCH)):
            for engine, index in indices.items():
                new = [document for document in batch if document["id"] not in present.get(index, ())]
                if new and engine in self.embedders:
                    texts = [f"{own.get('title') or ''} {own.get(FIELD) or ''}".strip() for own in new]
                    vectors = self.embedders[engine].embed_documents(texts).astype(float).round(7).tolist()
                    new = [own | {VECTOR_FIELD: vector} for own, vector in zip(new, vectors, strict=True)]
                yield from ((index, document["id"], document) for document in new)
