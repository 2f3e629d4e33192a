"""Cross-encoders and embedding models that run in this process. Importing this needs the extra `models`."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reranker.errors import ModelError
from reranker.models import bert
from reranker.models.files import SAFETENSORS, ModelFiles, find_model
from reranker.models.runtime import Transformer, loading

_FLOAT_GRAPHS = ("onnx/model.onnx", "model.onnx")
_INT8_GRAPHS = ("onnx/model_quint8_avx2.onnx", "onnx/model_quantized.onnx")
_DOCUMENTS_AT_ONCE = 256
# ONNX exports often lack the file that says how long the texts were in training.
_TRAINED_LENGTHS = {"sentence-transformers/all-MiniLM-L6-v2": 256}

Pooling = Callable[[NDArray[Any]], NDArray[Any]]
_POOLINGS: dict[str, Pooling] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}
# Older files have one flag for each mode, and name most of them differently.
_POOLING_FLAGS = {mode: f"pooling_mode_{mode}" for mode in _POOLINGS} | {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
}


class CrossEncoder:
    """Scores a text by the model's logit for the pair of query and text."""

    def __init__(self, name: str) -> None:
        with loading(name):
            files = find_model(name, (*_INT8_GRAPHS, *_FLOAT_GRAPHS, SAFETENSORS), _check_cross_encoder)
            graph = bert.converted(files) if files.weights.name == SAFETENSORS else None
            self._transformer = Transformer(files, graph, _saved_length(files))
        self._name = name
        self.score("query", ["text"], inf)  # a wrong model fails now, not in a search

    def score(self, query: str, texts: Sequence[str], deadline: float) -> list[float]:
        return self._transformer.run([(query, text) for text in texts], self._relevance, deadline)

    def _relevance(self, output: NDArray[Any]) -> float:
        logits = np.atleast_1d(output)
        if logits.shape == (1,):
            return float(logits[0])
        if logits.shape == (2,):  # not relevant, relevant
            return float(logits[1] - logits[0])
        raise ModelError(f"the model {self._name} does not give one score for a pair of texts: use a cross-encoder")


class BiEncoder:
    """Embeds texts as sentence-transformers does. Without its files: the mean of the tokens, at length 1."""

    def __init__(self, name: str) -> None:
        with loading(name):
            files = find_model(name, (*_FLOAT_GRAPHS, *_INT8_GRAPHS), _check_bi_encoder)
            modules = _modules(files)
            pooling = files.settings(f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
            self._poolings = [_POOLINGS[mode] for mode in _pooling_modes(pooling)]
            self._pools_prompt = pooling.get("include_prompt", True)
            self._normalizes = not modules or "Normalize" in modules
            self._lowercases = files.settings("sentence_bert_config.json").get("do_lower_case", False)
            self._query_prompt = _prompt(files, ["query"])
            self._document_prompt = _prompt(files, ["document", "passage", "corpus"])
            self._transformer = Transformer(files, max_tokens=_saved_length(files))
        self._name = name
        self._dimensions = len(self.embed_query("query", inf))  # also, a wrong model fails now

    def embed_query(self, text: str, deadline: float) -> list[float]:
        vector: list[float] = self._embed(self._query_prompt, [text], deadline)[0].tolist()
        return vector

    def embed_documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.empty((len(texts), self._dimensions), np.float32)
        for start in range(0, len(texts), _DOCUMENTS_AT_ONCE):
            batch = slice(start, start + _DOCUMENTS_AT_ONCE)
            vectors[batch] = self._embed(self._document_prompt, texts[batch], inf)
        return vectors

    def _embed(self, prompt: str, texts: Sequence[str], deadline: float) -> list[NDArray[Any]]:
        prompted = [prompt + text.strip() for text in texts]
        inputs = [(text.lower() if self._lowercases else text,) for text in prompted]
        skipped = 0
        if prompt and not self._pools_prompt:
            skipped = self._transformer.count_tokens(prompt) - 1  # the closing token comes after the text
        return self._transformer.run(inputs, lambda output: self._pool(output, skipped), deadline)

    def _pool(self, output: NDArray[Any], skipped: int) -> NDArray[Any]:
        vector = output  # some graphs do their own pooling
        if output.ndim == 2:
            vector = np.concatenate([pool(output[skipped:]) for pool in self._poolings])
        if not np.isfinite(vector).all():
            raise ModelError(f"the model {self._name} gave a vector that is not finite: check its files")
        if self._normalizes:
            vector = vector / max(float(np.linalg.norm(vector)), 1e-12)
        return vector


def _check_cross_encoder(files: ModelFiles) -> None:
    if files.weights.name == SAFETENSORS:
        bert.check_convertible(files)


def _check_bi_encoder(files: ModelFiles) -> None:
    if any(kind.endswith("Classification") for kind in files.settings("config.json").get("architectures") or []):
        raise ModelError(f"the model {files.name} is a classifier: use an embedding model")
    unsupported = _modules(files).keys() - {"Transformer", "Pooling", "Normalize"}
    if unsupported:
        raise ModelError(
            f"the model {files.name} has a {min(unsupported)} module, which we cannot run: serve it and give `url`"
        )


def _modules(files: ModelFiles) -> dict[str, str]:
    """The folder of each sentence-transformers module, by class name."""
    return {module["type"].rpartition(".")[2]: module["path"] for module in files.settings("modules.json")}


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    modes = config.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if config.get(flag)] or "mean"
    return [modes] if isinstance(modes, str) else modes


def _prompt(files: ModelFiles, names: list[str]) -> str:
    config = files.settings("config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    return next((prompts[name] for name in [*names, config.get("default_prompt_name")] if prompts.get(name)), "")


def _saved_length(files: ModelFiles) -> int | None:
    original = files.settings("config.json").get("_name_or_path")
    return files.settings("sentence_bert_config.json").get("max_seq_length") or _TRAINED_LENGTHS.get(original)
