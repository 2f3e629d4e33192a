"""The request and reply shapes of reranking and embedding services."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from reranker.errors import ModelError
from reranker.models.endpoint import Endpoint, ServiceError
from reranker.models.parallel import map_until

Value = TypeVar("Value")
_Float32 = Annotated[float, msgspec.Meta(gt=-3.4e38, lt=3.4e38)]
_BATCH_SIZE = 32  # the most that Text Embeddings Inference (TEI) takes by default
_BATCH_SECONDS = 300
_RETRY_PAUSES = (1, 4, 15, 45)  # together over a minute, the usual window of a rate limit
_TEMPORARY_STATUSES = (429, 502, 503, 504)


class _Relevance(msgspec.Struct):
    index: int
    relevance_score: float


class _RerankReply(msgspec.Struct):
    results: list[_Relevance]


class _TeiRank(msgspec.Struct):
    index: int
    score: float


class _Embedding(msgspec.Struct):
    embedding: Annotated[list[_Float32], msgspec.Meta(min_length=1)]
    index: int | None = None


class _EmbeddingReply(msgspec.Struct):
    data: list[_Embedding]


class RemoteScorer:
    """Cohere, Jina, vLLM and llama.cpp take `documents`. TEI takes `texts`, and says so when it gets none."""

    def __init__(self, url: str, model: str | None, api_key: str | None) -> None:
        self._endpoint = Endpoint(url, "rerank", api_key)
        self._model: dict[str, Any] = {"model": model} if model else {}
        self._is_tei = False

    def score(self, query: str, texts: Sequence[str], deadline: float) -> list[float]:
        workers = self._endpoint.workers
        texts = _without_empty(texts)
        if not self._is_tei:
            try:
                return map_until(deadline, workers, partial(self._score_documents, query, deadline), [texts])[0]
            except ServiceError as error:
                if error.status not in (400, 422) or "`texts`" not in error.reply:
                    raise
        scores = map_until(deadline, workers, partial(self._score_texts, query, deadline), _batches(texts))
        self._is_tei = True
        return list(chain.from_iterable(scores))

    def _score_documents(self, query: str, deadline: float, texts: Sequence[str]) -> list[float]:
        reply = self._endpoint.post(self._model | {"query": query, "documents": texts}, _RerankReply, deadline)
        return _in_order([(hit.index, hit.relevance_score) for hit in reply.results], len(texts), self._endpoint)

    def _score_texts(self, query: str, deadline: float, texts: Sequence[str]) -> list[float]:
        body = {"query": query, "texts": texts, "truncate": True, "raw_scores": True}
        ranks = self._endpoint.post(body, list[_TeiRank], deadline)
        return _in_order([(rank.index, rank.score) for rank in ranks], len(texts), self._endpoint)


class RemoteEmbedder:
    """A service in the shape of OpenAI's `/v1/embeddings`."""

    def __init__(self, url: str, model: str | None, api_key: str | None) -> None:
        self._endpoint = Endpoint(url, "embeddings", api_key)
        self._model: dict[str, Any] = {"model": model} if model else {}

    def embed_query(self, text: str, deadline: float) -> list[float]:
        return self._embed([text], deadline)[0]

    def embed_documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = [np.array(vector, np.float32) for batch in _batches(texts) for vector in self._embed_patiently(batch)]
        if len({len(vector) for vector in vectors}) > 1:
            raise ModelError(f"{self._endpoint.name} gave vectors of different lengths: check its model")
        return np.stack(vectors) if vectors else np.empty((0, 0), np.float32)

    def _embed_patiently(self, texts: Sequence[str]) -> list[list[float]]:
        """One busy moment must not end the indexing of a collection."""
        for pause in _RETRY_PAUSES:
            try:
                return self._embed(texts, time.monotonic() + _BATCH_SECONDS)
            except ServiceError as error:
                if error.status not in _TEMPORARY_STATUSES:
                    raise
            time.sleep(pause)
        return self._embed(texts, time.monotonic() + _BATCH_SECONDS)

    def _embed(self, texts: Sequence[str], deadline: float) -> list[list[float]]:
        body = self._model | {"input": _without_empty(texts)}
        post = partial(self._endpoint.post, shape=_EmbeddingReply, deadline=deadline)
        entries = map_until(deadline, self._endpoint.workers, post, [body])[0].data
        indexed = [(at if entry.index is None else entry.index, entry.embedding) for at, entry in enumerate(entries)]
        return _in_order(indexed, len(texts), self._endpoint)


def _without_empty(texts: Sequence[str]) -> list[str]:
    """Some services refuse a whole request for one empty text."""
    return [text or " " for text in texts]


def _batches(texts: Sequence[str]) -> list[Sequence[str]]:
    return [texts[start : start + _BATCH_SIZE] for start in range(0, len(texts), _BATCH_SIZE)]


def _in_order(indexed: list[tuple[int, Value]], count: int, endpoint: Endpoint) -> list[Value]:
    values = dict(indexed)
    if len(indexed) != count or values.keys() != set(range(count)):
        raise ModelError(f"{endpoint.name} did not answer once for each of {count} texts: check its limits")
    return [values[index] for index in range(count)]
