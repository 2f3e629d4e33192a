"""Rank fusion for OpenSearch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reranker.errors import ClusterError, InputError, ModelError, RerankerError, SearchError
    from reranker.evaluation.comparison import compare
    from reranker.evaluation.measures import evaluate
    from reranker.evaluation.tuning import tune
    from reranker.fused_run import fuse_runs
    from reranker.fusion.api import fuse
    from reranker.fusion.ranking import Hit
    from reranker.identity.rules import Identity
    from reranker.search.reranker import Reranker
    from reranker.search.results import Results
    from reranker.server.app import create_app

__all__ = [
    "ClusterError",
    "Hit",
    "Identity",
    "InputError",
    "ModelError",
    "Reranker",
    "RerankerError",
    "Results",
    "SearchError",
    "compare",
    "create_app",
    "evaluate",
    "fuse",
    "fuse_runs",
    "tune",
]

# Each name loads on first use, so that `import reranker` and `--help` pay for no heavy library.
_HOMES = {
    "errors": ("ClusterError", "InputError", "ModelError", "RerankerError", "SearchError"),
    "evaluation.comparison": ("compare",),
    "evaluation.measures": ("evaluate",),
    "evaluation.tuning": ("tune",),
    "fused_run": ("fuse_runs",),
    "fusion.api": ("fuse",),
    "fusion.ranking": ("Hit",),
    "identity.rules": ("Identity",),
    "search.reranker": ("Reranker",),
    "search.results": ("Results",),
    "server.app": ("create_app",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
