"""Loads a document collection as one live engine for each retrieval model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec

from reranker.cluster.connection import Cluster, path
from reranker.cluster.mappings import stamp
from reranker.engines.retrieval_models import MODELS, index_body
from reranker.errors import InputError
from reranker.formats.records import Record
from reranker.indexing import writing
from reranker.indexing.writing import Layout, Progress


class Loader:
    """The collection is streamed and never held, so `documents` is called once for each pass over it."""

    def __init__(self, documents: Callable[[], Iterable[Record]], models: Sequence[str]) -> None:
        specs = {str(spec): spec for spec in map(MODELS.parse, models)}
        uses = Counter(spec.name for spec in specs.values())
        self._models = {
            spec.name if uses[spec.name] == 1 else text.translate(str.maketrans("(=,", "---", ")")): spec
            for text, spec in specs.items()
        }
        self._documents, self._columns, self.count = documents, set[str](), 0
        for document in documents():  # a bad one must show before anything is written
            self._columns.update(document)
            self.count += 1
        self.engines = list(self._models)

    def load(self, cluster: Cluster, layout: Layout, replace: bool, progress: Progress) -> dict[str, str]:
        """Adds to indices that exist; with `replace`, builds them anew. Returns each engine's index."""
        indices = layout.indices(self._models)
        stamps = writing.existing(cluster, indices, "live")
        if replace:
            for engine in stamps:
                cluster.json("DELETE", path(indices[engine]))
            stamps = {}
        for engine, about in stamps.items():
            if about["model"] != self._written_out(engine):
                raise InputError(f"{indices[engine]} was loaded as {about['model']}: pass --replace, or another prefix")
        present = self._present(cluster, [indices[engine] for engine in stamps])

        def meta(engine: str, complete: bool) -> Record:
            columns = list(self._columns.union(stamps.get(engine, {}).get("columns", ())))
            return {"_meta": stamp("live", engine, "id", columns, model=self._written_out(engine), complete=complete)}

        bodies = {indices[name]: index_body(spec()) for name, spec in self._models.items() if name not in stamps}
        for engine, index in indices.items():
            if index in bodies:
                bodies[index]["mappings"] |= meta(engine, complete=False)
        writing.create(cluster, bodies, layout)
        progress(sum(map(len, present.values())))
        pairs = ((index, document) for document in self._documents() for index in indices.values())
        new = ((index, document["id"], document) for index, document in pairs if document["id"] not in present[index])
        writing.write(cluster, new, progress)
        writing.refresh(cluster, list(indices.values()))
        for engine, index in indices.items():
            cluster.json("PUT", path(index, "_mapping"), meta(engine, complete=True))
        return indices

    def _written_out(self, engine: str) -> str:
        """With every parameter, so that a later change of a default leaves the index as it is."""
        spec = self._models[engine]
        return str(type(spec)(spec.name, spec.function, MODELS.defaults(spec.name).params | spec.params))

    def _present(self, cluster: Cluster, indices: list[str]) -> dict[str, set[str]]:
        """The documents that need no writing. A second copy would count in the term statistics until merged away."""
        present: dict[str, set[str]] = defaultdict(set)
        wanted = ((index, document["id"], document) for index in indices for document in self._documents())
        for (index, id_, document), source in writing.stored(cluster, wanted):
            if source and msgspec.json.decode(source) != document:
                raise InputError(f"{index} has a different document {id_!r}: pass --replace to build the index anew")
            if source:
                present[index].add(id_)
        return present
