"""Embeds the query, once for each model that a vector engine uses."""

import logging
from collections.abc import Iterable
from functools import partial

from reranker.cluster.threads import Workers
from reranker.config import VectorConfig
from reranker.engines.engine import Engine
from reranker.engines.live import VectorEngine
from reranker.errors import ModelError, RerankerError
from reranker.models.embedding import Embedder, load_embedder
from reranker.search.state import SearchState

_SHARE = 0.4  # of the time that is left
log = logging.getLogger("reranker")


class Embedders:
    """Models are loaded at start-up, never in a search."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._loaded: dict[tuple[str | None, str | None], Embedder | RerankerError] = {}

    def load(self, vectors: Iterable[VectorConfig | None]) -> None:
        for vector in filter(None, vectors):
            key = vector.model, vector.url
            if key not in self._loaded or isinstance(self._loaded[key], RerankerError):
                self._loaded[key] = load_embedder(vector.model, vector.url, vector.api_key)

    def get(self, vector: VectorConfig) -> Embedder:
        """The model of an index that appears later is loaded in the background. Its engine fails until then."""
        key = vector.model, vector.url
        if key not in self._loaded:
            self._loaded[key] = ModelError("its model is still loading: try again shortly")
            self._workers.start(partial(self._load_quietly, vector))
        embedder = self._loaded[key]
        if isinstance(embedder, RerankerError):
            raise ModelError(str(embedder))
        return embedder

    def _load_quietly(self, vector: VectorConfig) -> None:
        try:
            self.load([vector])
        except RerankerError as error:
            self._loaded[vector.model, vector.url] = error
            log.warning("%s", error)


def embed(search: SearchState, embedders: Embedders) -> None:
    """With no text in the query, a vector engine sits out. If its model fails, so does the engine."""
    by_model: dict[str, list[VectorEngine]] = {}
    for engine in search.engine_set.vectors:
        by_model.setdefault(engine.scale.name, []).append(engine)
    for model, engines in by_model.items():
        text = engines[0].text(search.request).text
        if not text:
            search.skipped.update(engine.name for engine in engines)
            continue
        try:
            search.request.vectors[model] = embedders.get(engines[0].vector).embed_query(text, search.after(_SHARE))
        except RerankerError as error:
            search.fail(engines, error)
    if by_model:
        search.engines = search.answering()


def vectors_of(engines: Iterable[Engine]) -> list[VectorConfig | None]:
    return [engine.settings.vector for engine in engines if not engine.problem]
