"""The search page: its files, and the endpoints that only it uses."""

from importlib.resources import files
from inspect import Parameter
from pathlib import PurePath

import msgspec

from reranker.dsl.grammar import Json
from reranker.engines.recorded import RecordedEngine
from reranker.fusion.methods import BASELINES, METHODS
from reranker.search import listing
from reranker.server.calls import Call, Reply

_TYPES = {".js": "text/javascript", ".css": "text/css"}
_BASELINE_DESCRIPTIONS = {
    "opensearch": "The cluster's own search: one multi_match on all the indices, in the order of its scores.",
    "opensearch-dfs": "The cluster's own search, with word statistics that all the indices share.",
}


def _served_files() -> dict[str, tuple[str, str]]:
    """The page names its files by relative links, which lead into `ui/` when it is opened as `/ui/`."""
    served = {"ui": ("ui.html", "text/html")}
    for file in files(__package__).iterdir():
        kind = _TYPES.get(PurePath(file.name).suffix)
        if kind:
            served[file.name] = served[f"ui/{file.name}"] = file.name, kind
    return served


FILES = _served_files()  # each path, with its file and that file's type


def read_file(name: str) -> bytes:
    return (files(__package__) / name).read_bytes()


def methods(call: Call) -> Reply:
    """What the page can offer this caller, judged by the engines that they may read."""
    config = call.pipeline.config
    weights = config.all_weights()
    engines = [own for own in call.engines(with_broken=True) if not own.problem and weights.get(own.name, 1)]
    recorded = [engine.target for engine in engines if isinstance(engine, RecordedEngine)]
    baselines = list(BASELINES) if engines and not recorded else []
    descriptions = dict(zip(METHODS.functions, METHODS.describe().values(), strict=True))
    return Reply(
        {
            "default": config.method,
            "methods": list(METHODS.functions),
            "baselines": baselines,
            "descriptions": descriptions | {name: _BASELINE_DESCRIPTIONS[name] for name in baselines},
            "options": {name: list(map(_option, own.values())) for name, own in METHODS.options.items()},
            "recorded": recorded,
            "rerank": call.pipeline.second_stage is not None,
            "timeout": config.timeout,
        }
    )


def suggest(call: Call) -> Reply:
    return Reply({"queries": listing.queries(call.pipeline, call.caller, call.params.get("q", "")[:200], 10)})


def _option(parameter: Parameter) -> Json:
    """Its name and default, with its limits or choices as JSON Schema writes them."""
    return {"name": parameter.name, "default": parameter.default} | msgspec.json.schema(parameter.annotation)
