"""Runs a transformer on ONNX Runtime: one unpadded sequence to a core."""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from reranker.cluster.threads import Workers
from reranker.errors import ModelError, RerankerError, needs_extra
from reranker.models.files import ModelFiles
from reranker.models.parallel import map_until

# ONNX Runtime reports usage to its makers, from a thread of its own, unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

with needs_extra("models"):
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

Result = TypeVar("Result")
_CHARACTERS_PER_TOKEN = 32  # far above any real text. What is beyond it is not even tokenized.
_EXIT_SECONDS = 10
_FATAL_ONLY = 4  # errors are raised, so they need not be logged too
_INTEGER_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


@contextmanager
def model_errors(message: str) -> Iterator[None]:
    """Turns any library's error into a ModelError. `message` has `{}` where the cause goes."""
    try:
        yield
    except RerankerError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no other common base
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise ModelError(message.replace("{}", cause)) from error


def loading(name: str) -> AbstractContextManager[None]:
    return model_errors(f"cannot load the model {name} ({{}}): check that its files are complete")


class Transformer:
    """A tokenizer and a graph.

    Args:
        files: The model's files.
        graph: A serialized graph to run in place of the model's weights file.
        max_tokens: Where input is cut. By default, at the limit in the model's files.
    """

    def __init__(self, files: ModelFiles, graph: bytes | None = None, max_tokens: int | None = None) -> None:
        if not (files.folder / "tokenizer.json").is_file():
            raise ModelError(f"the model {files.name} has no tokenizer.json: save it again with a fast tokenizer")
        self._name = files.name
        self._max_tokens = max_tokens or _max_tokens(files)
        tokenizer = Tokenizer.from_file(files.folder / "tokenizer.json")
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=self._max_tokens)
        self._tokenizer = tokenizer.compile()
        self._session = _session(graph or str(files.weights))
        self._input_types = {entry.name: _INTEGER_TYPES[entry.type] for entry in self._session.get_inputs()}
        self._output = self._session.get_outputs()[0].name
        self._workers = Workers(_cores())
        self._is_stopped = False
        _LOADED.add(self)

    def stop(self) -> None:
        """Refuses new work, and waits for the sequences in progress."""
        self._is_stopped = True
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._workers.unfinished and time.monotonic() < deadline:
            time.sleep(0.001)

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def run(
        self, inputs: Sequence[tuple[str, ...]], read: Callable[[NDArray[Any]], Result], deadline: float
    ) -> list[Result]:
        """Runs the model on each input, a text or a pair, and returns what `read` makes of each output."""
        options = onnxruntime.RunOptions()

        def run_one(position: int) -> Result:
            if self._is_stopped:
                raise ModelError("the model has stopped, because the process is ending")
            with model_errors(f"the model {self._name} failed ({{}}): check that it is the right kind of model"):
                return read(self._session.run([self._output], self._feed(inputs[position]), options)[0][0])

        # Longest first, so that the cores finish together.
        order = sorted(range(len(inputs)), key=lambda position: -sum(map(len, inputs[position])))
        try:
            results = dict(zip(order, map_until(deadline, self._workers, run_one, order), strict=True))
        finally:
            options.terminate = True  # stops the sequences in progress, if the caller leaves early
        return [results[position] for position in range(len(inputs))]

    def _feed(self, texts: tuple[str, ...]) -> dict[str, NDArray[Any]]:
        limit = self._max_tokens * _CHARACTERS_PER_TOKEN
        valid = [text[:limit].encode(errors="replace").decode() for text in texts]  # JSON can hold half an emoji
        encoding = self._tokenizer.encode(valid[0] if len(valid) == 1 else valid)
        columns = {
            "input_ids": encoding.ids,
            "token_type_ids": encoding.type_ids,
            "attention_mask": encoding.attention_mask,
            "position_ids": range(len(encoding)),
        }
        return {name: np.array([columns[name]], kind) for name, kind in self._input_types.items()}


_LOADED: WeakSet[Transformer] = WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that leaves ONNX Runtime while Python shuts down aborts the process."""
    for transformer in list(_LOADED):
        transformer.stop()


def _session(graph: bytes | str) -> Any:
    options = onnxruntime.SessionOptions()
    # With one thread, ONNX Runtime starts no pool of its own, which a forked child would wait for in vain.
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for each sequence length
    options.log_severity_level = _FATAL_ONLY
    slower = ["SkipLayerNormFusion"]  # its kernel takes several times as long as the two that it replaces
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=slower)


def _max_tokens(files: ModelFiles) -> int:
    config = files.settings("config.json")
    positions = config.get("max_position_embeddings", 512)
    if "roberta" in config.get("model_type", "") or config.get("model_type") in ("mpnet", "camembert"):
        positions -= 2  # these number their positions from 2
    return int(min(positions, files.settings("tokenizer_config.json").get("model_max_length") or positions))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
