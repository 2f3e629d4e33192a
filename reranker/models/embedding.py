"""Embedders turn queries and documents into vectors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from reranker.errors import InputError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class Embedder(Protocol):
    """Safe to share between threads, and to use after a fork."""

    def embed_query(self, text: str, deadline: float) -> list[float]:
        """The query's vector. Raises DeadlineExceeded at `deadline`, a `time.monotonic()` value."""

    def embed_documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row for each text."""


def load_embedder(model: str | None, url: str | None = None, api_key: str | None = None) -> Embedder:
    """An embedder that is ready to use. Any download happens here.

    Args:
        model: A Hugging Face name or a folder; None is `DEFAULT_MODEL`. With `url`, the name sent to the service.
        url: An endpoint in the shape of OpenAI's `/v1/embeddings`.
        api_key: `${VARIABLE}`, for the variable that holds the service's key.
    """
    if url:
        from reranker.models.remote import RemoteEmbedder

        return RemoteEmbedder(url, model, api_key)
    if api_key:
        raise InputError("`api_key` is for a model service: give its `url` too")
    from reranker.models.local import BiEncoder

    return BiEncoder(model or DEFAULT_MODEL)
