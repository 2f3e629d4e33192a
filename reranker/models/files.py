"""Finds a local model's files: in a folder, in the Hugging Face cache, or on the hub."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reranker.errors import ModelError, needs_extra

with needs_extra("models"):
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

SAFETENSORS = "model.safetensors"
_SETTINGS = ["*config*.json", "modules.json", "tokenizer.json"]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    weights: Path

    def settings(self, file: str) -> Any:
        """The content of one of the model's JSON files, or an empty dict if it has no such file."""
        path = self.folder / file
        try:
            return json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise ModelError(f"{path} is not valid JSON ({error}): fix it, or get the model again") from None


def find_model(name: str, choices: Sequence[str], check: Callable[[ModelFiles], None]) -> ModelFiles:
    """A model's files. The hub is asked only for a model that is neither a folder nor in the cache.

    Args:
        name: A folder, or a hub name such as `owner/model`.
        choices: The weight files that the caller can use, best first.
        check: Raises if the model's settings rule it out. It runs before the weights are downloaded.
    """
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        files = ModelFiles(name, folder, folder / _choose(name, choices, _present(folder, choices)))
    elif _HUB_NAME.fullmatch(name):
        files = _cached(name, choices) or _download(name, choices, check)
    else:
        raise ModelError(f"there is no model folder {name!r}: give a folder, or a Hugging Face name as owner/model")
    check(files)
    return files


def _present(folder: Path, choices: Sequence[str]) -> list[str]:
    return [choice for choice in choices if (folder / choice).is_file()]


def _choose(name: str, choices: Sequence[str], available: Sequence[str]) -> str:
    for choice in choices:
        if choice in available:
            return choice
    raise ModelError(f"the model {name} has no onnx/model.onnx: use an ONNX export of it, or serve it and give `url`")


def _cached(name: str, choices: Sequence[str]) -> ModelFiles | None:
    with suppress(LocalEntryNotFoundError, ValueError):
        folder = Path(hub.snapshot_download(name, allow_patterns=_SETTINGS, local_files_only=True))
        present = _present(folder, choices)
        if present:
            return ModelFiles(name, folder, folder / present[0])
    return None


def _download(name: str, choices: Sequence[str], check: Callable[[ModelFiles], None]) -> ModelFiles:
    """The hub's client shows progress, locks each file against other processes, and moves it into place whole."""
    try:
        available = hub.list_repo_files(name)
        weights = _choose(name, choices, available)
        folder = Path(hub.snapshot_download(name, allow_patterns=_SETTINGS))
        files = ModelFiles(name, folder, folder / weights)
        check(files)
        # Large graphs keep their tensors in a second file. The graph comes last, so it marks a complete download.
        for file in (f"{weights}_data", f"{weights}.data", weights):
            if file in available:
                hub.hf_hub_download(name, file, revision=folder.name)
    except ModelError:
        raise
    except Exception as error:  # the client lets through the errors of its HTTP library, which varies by version
        raise ModelError(_download_failure(name, error)) from error
    return files


def _download_failure(name: str, error: Exception) -> str:
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return f"Hugging Face has no model {name} that we may read: check the name, or set HF_TOKEN for a private one"
    cause = getattr(error, "strerror", None) or type(error).__name__
    return f"cannot download the model {name} ({cause}): check the network and HF_HOME, or give a folder"
