"""Converts a BERT classifier from safetensors to an int8 ONNX graph that scores one unpadded sequence."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reranker.errors import InputError, ModelError, needs_extra
from reranker.formats.text import replacing
from reranker.models.files import ModelFiles

with needs_extra("models"):
    from huggingface_hub import constants
    from onnx import NodeProto, TensorProto, helper, numpy_helper
    from safetensors.numpy import load_file

_GRAPH_VERSION = 2  # part of the cached file's name: raise it when the graph changes
_FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators
# Without VNNI, x86 adds pairs of byte products in 16 bits. Weights of 7 bits cannot overflow that.
_LARGEST_WEIGHT = 64
_GELU_DIP = 0.17  # how far below zero GELU goes
_TINY = 1e-6  # keeps a pruned row or column from dividing by zero
_ABSENT = ""  # ONNX's name for an optional input that is left out


def check_convertible(files: ModelFiles) -> None:
    """Raises unless the model computes exactly what the graph below does."""
    config = files.settings("config.json")
    is_plain_bert = (
        config.get("architectures") == ["BertForSequenceClassification"]
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )
    if not is_plain_bert:
        raise ModelError(
            f"the model {files.name} has no onnx/model.onnx, and only BERT classifiers are converted: "
            "use an ONNX export of a cross-encoder, or serve it and give `url`"
        )


def converted(files: ModelFiles) -> bytes:
    """The model's graph. It is built once and cached by content, so changed weights are converted again."""
    with files.weights.open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update((files.folder / "config.json").read_bytes())
    path = Path(constants.HF_ASSETS_CACHE, "reranker", f"{digest.hexdigest()[:32]}-{_GRAPH_VERSION}.onnx")
    with suppress(OSError):
        return path.read_bytes()
    graph = _Classifier(files.settings("config.json"), load_file(files.weights)).build()
    with suppress(OSError, InputError):  # a read-only cache only makes each start slower
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(graph)
    return graph


class _Classifier:
    """Builds the graph. Each method adds nodes, and returns the name of the value that they compute."""

    def __init__(self, config: dict[str, Any], weights: dict[str, NDArray[Any]]) -> None:
        self._config = config
        self._weights = weights
        self._epsilon = config.get("layer_norm_eps", 1e-12)
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._ranges: dict[str, NDArray[Any]] = {}

    def build(self) -> bytes:
        hidden = self._embeddings()
        *layers, last = (f"bert.encoder.layer.{number}" for number in range(self._config["num_hidden_layers"]))
        for layer in layers:
            hidden = self._layer(layer, hidden, context=hidden)
        # The classifier reads only the first token, so the last layer computes no other.
        first_token = self._node("Gather", hidden, self._constant(np.array([0], np.int64)), axis=1)
        hidden = self._layer(last, first_token, context=hidden)
        pooled = self._node("Tanh", self._float_linear("bert.pooler.dense", hidden))
        logits = self._node("Flatten", self._float_linear("classifier", pooled))

        names = ("input_ids", "token_type_ids")
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT32, [1, "tokens"]) for name in names]
        outputs = [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, "labels"])]
        graph = helper.make_graph(self._nodes, "bert", inputs, outputs, self._constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        content: bytes = helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString()
        return content

    def _embeddings(self) -> str:
        tables = [f"{kind}_embeddings.weight" for kind in ("word", "position", "token_type")]
        parameters = [
            self._parameter(f"bert.embeddings.{name}") for name in (*tables, "LayerNorm.weight", "LayerNorm.bias")
        ]
        inputs = ["input_ids", "token_type_ids", *parameters]
        embedded = self._node("EmbedLayerNormalization", *inputs, domain=_FUSED, epsilon=self._epsilon)
        self._nodes[-1].output.append("mask_index")  # unused, but the operator must have it
        self._note_ranges(embedded, "bert.embeddings.LayerNorm")
        return embedded

    def _layer(self, name: str, tokens: str, context: str) -> str:
        """One encoder layer, in which `tokens` attend to `context`."""
        is_one_token = tokens != context  # then floats cost next to nothing, and are exact
        linear = self._float_linear if is_one_token else self._int8_linear
        contract = self._float_linear if is_one_token else self._int8_linear_by_token

        query = linear(f"{name}.attention.self.query", tokens)
        key = self._int8_linear(f"{name}.attention.self.key", context)
        value = self._int8_linear(f"{name}.attention.self.value", context)
        heads = self._config["num_attention_heads"]
        attended = self._node("MultiHeadAttention", query, key, value, domain=_FUSED, num_heads=heads)
        attended = linear(f"{name}.attention.output.dense", attended)
        tokens = self._add_and_normalize(f"{name}.attention.output.LayerNorm", attended, tokens)

        expanded = self._node("Gelu", linear(f"{name}.intermediate.dense", tokens), domain=_FUSED)
        return self._add_and_normalize(f"{name}.output.LayerNorm", contract(f"{name}.output.dense", expanded), tokens)

    def _add_and_normalize(self, name: str, update: str, residual: str) -> str:
        total = self._node("Add", update, residual)
        scale, shift = self._parameter(f"{name}.weight"), self._parameter(f"{name}.bias")
        normalized = self._node("LayerNormalization", total, scale, shift, epsilon=self._epsilon)
        self._note_ranges(normalized, name)
        return normalized

    def _note_ranges(self, value: str, norm: str) -> None:
        """A normalized value stays within about three deviations of its shift, in each channel."""
        self._ranges[value] = 3 * np.abs(self._weight(f"{norm}.weight")) + np.abs(self._weight(f"{norm}.bias"))

    def _float_linear(self, name: str, value: str) -> str:
        product = self._node("MatMul", value, self._constant(self._weight(f"{name}.weight").T))
        return self._node("Add", product, self._parameter(f"{name}.bias"))

    def _int8_linear(self, name: str, value: str) -> str:
        matrix = self._weight(f"{name}.weight").T
        if value in self._ranges:
            # SmoothQuant (Xiao et al. 2023): the weights take over half of the range of the input's widest channels.
            factors = np.sqrt((self._ranges[value] + _TINY) / (np.abs(matrix).max(axis=1) + _TINY))
            value = self._node("Mul", value, self._constant(1 / factors))
            matrix = matrix * factors[:, np.newaxis]
        return self._int8_product(value, matrix, bias=self._parameter(f"{name}.bias"))

    def _int8_linear_by_token(self, name: str, activations: str) -> str:
        """A few tokens have far larger activations than the rest, so each token is scaled by its own peak."""
        least = self._constant(np.array(_GELU_DIP, np.float32))
        peaks = self._node("Max", self._node("ReduceMax", activations, axes=[-1]), least)
        scaled = self._node("Mul", activations, self._node("Reciprocal", peaks))
        product = self._int8_product(scaled, self._weight(f"{name}.weight").T)
        return self._node("Add", self._node("Mul", product, peaks), self._parameter(f"{name}.bias"))

    def _int8_product(self, value: str, matrix: NDArray[Any], bias: str = _ABSENT) -> str:
        """Each column of weights has its own scale. The input is quantized as the graph runs."""
        scales = (np.abs(matrix).max(axis=0) + _TINY) / _LARGEST_WEIGHT
        quantized = np.round(matrix / scales).astype(np.int8)
        zero_point = _ABSENT
        inputs = [value, self._constant(quantized), self._constant(scales), zero_point, bias]
        return self._node("DynamicQuantizeMatMul", *inputs, domain=_FUSED)

    def _weight(self, name: str) -> NDArray[np.float32]:
        return self._weights[name].astype(np.float32, copy=False)

    def _parameter(self, name: str) -> str:
        return self._constant(self._weight(name))

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
