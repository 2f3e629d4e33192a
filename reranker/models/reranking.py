"""Scorers say how well each of some texts answers a query."""

import traceback
from collections.abc import Callable, Sequence
from math import isfinite
from pathlib import Path
from typing import Protocol

from reranker.cluster.threads import Workers
from reranker.errors import InputError, ModelError
from reranker.models.parallel import map_until

ScoringFunction = Callable[[str, list[str]], Sequence[float]]
_DEFAULT_OWNER = "cross-encoder"
_MAX_CALLS = 256  # of a user's function at once. A call that hangs cannot be stopped, and keeps its thread.


class _Model(Protocol):
    def score(self, query: str, texts: Sequence[str], deadline: float) -> list[float]: ...


class Scorer:
    """A reranking model whose answers are checked. Safe to share between threads, and to use after a fork."""

    def __init__(self, model: _Model) -> None:
        self._model = model

    def score(self, query: str, texts: Sequence[str], deadline: float) -> list[float]:
        """One finite score for each text; higher is better.

        Args:
            query: The query, as plain text.
            texts: The passages to score.
            deadline: The `time.monotonic()` value at which to raise DeadlineExceeded.
        """
        if not texts:
            return []
        scores = self._model.score(query, texts, deadline)
        if len(scores) != len(texts):
            raise ModelError(f"the model gave {len(scores)} scores for {len(texts)} texts: it must give one for each")
        if not all(map(isfinite, scores)):
            raise ModelError("the model gave a score that is NaN or infinite: it must give finite numbers")
        return scores


def load_scorer(model: str | ScoringFunction | None, url: str | None = None, api_key: str | None = None) -> Scorer:
    """A scorer that is ready to use. Any download or conversion happens here.

    Args:
        model: A Hugging Face name, a folder, or a function from a query and texts to their scores.
            With `url`, the name sent to the service, if it needs one.
        url: A rerank endpoint in the shape of Cohere, Jina, vLLM, llama.cpp or Text Embeddings Inference.
        api_key: `${VARIABLE}`, for the variable that holds the service's key.
    """
    if api_key and not url:
        raise InputError("`api_key` is for a model service: give its `url` too")
    if callable(model):
        if url:
            raise InputError("the reranking model is both a function and a `url`: give only one")
        return Scorer(_Function(model))
    if url:
        from reranker.models.remote import RemoteScorer

        return Scorer(RemoteScorer(url, model, api_key))
    if not model:
        raise InputError("there is no reranking model: give `model` or `url`")
    from reranker.models.local import CrossEncoder

    is_short_name = model.startswith("ms-marco-") and "/" not in model and not Path(model).is_dir()
    return Scorer(CrossEncoder(f"{_DEFAULT_OWNER}/{model}" if is_short_name else model))


class _Function:
    def __init__(self, function: ScoringFunction) -> None:
        self._function = function
        self._workers = Workers(_MAX_CALLS)

    def score(self, query: str, texts: Sequence[str], deadline: float) -> list[float]:
        if self._workers.unfinished >= _MAX_CALLS:
            raise ModelError(f"{_MAX_CALLS} calls of the reranking function have not returned: give it a timeout")
        return map_until(deadline, self._workers, lambda own: self._call(query, own), [list(texts)])[0]

    def _call(self, query: str, texts: list[str]) -> list[float]:
        try:
            scores = self._function(query, texts)
        except (Exception, SystemExit) as error:  # its text may hold a key, so only the place is named
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise ModelError(f"the reranking function raised {type(error).__name__} ({place}): fix it") from error
        try:
            if isinstance(scores, str | bytes | dict | set):  # these can be iterated, but not as scores in order
                raise TypeError
            return [float(score) for score in scores]
        except Exception as error:  # a generator runs the user's code only now
            raise ModelError(
                "the reranking function did not return a list of numbers: return one for each text"
            ) from error
