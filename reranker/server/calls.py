"""One request to the wrapper, as its endpoints see it. They run on worker threads, and know nothing of ASGI."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

from reranker.cluster.connection import Cluster
from reranker.dsl.grammar import Json
from reranker.engines.engine import Engine
from reranker.engines.live import LiveEngine
from reranker.errors import UnknownIndexError
from reranker.search.pipeline import Pipeline
from reranker.search.state import Caller
from reranker.server.metrics import Metrics
from reranker.server.params import flag, open_indices
from reranker.server.tokens import Signer


@dataclass(slots=True)
class Call:
    pipeline: Pipeline
    metrics: Metrics
    signer: Signer
    caller: Caller
    path: dict[str, str]  # the named parts of the route
    params: dict[str, Any]
    body: Json
    started: float
    cancelled: Event

    def __post_init__(self) -> None:
        if "index" in self.params:  # the cluster takes this part of the path as a parameter too
            self.path.setdefault("indices", self.params.pop("index"))

    @property
    def indices(self) -> str | None:
        return self.path.get("indices")

    @property
    def timeout(self) -> float:
        return self.pipeline.config.timeout

    @property
    def ignores_unavailable(self) -> bool:
        return flag("ignore_unavailable", self.params.get("ignore_unavailable", "false"))

    @property
    def main_cluster(self) -> Cluster:
        """The one whose kind and version the wrapper presents."""
        clusters = self.caller.clusters
        return clusters.get("default") or next(iter(clusters.values()))

    def serves_in_full(self, index: str, searched: Iterable[Engine]) -> bool:
        """Whether an engine serves all of this index, on the cluster of each of the `searched` engines."""
        live = (own for own in self.pipeline.chooser.visible(self.caller, self.timeout) if isinstance(own, LiveEngine))
        whole = [own for own in live if not (own.is_filtered or own.settings.template)]
        clusters = {own.cluster for own in whole if index == own.target or index in own.indices}
        return all(engine.cluster in clusters for engine in searched)

    def engines(self, expression: str | None = None, with_broken: bool = False) -> list[Engine]:
        """Those that the path names. One that is gone is an error only if it is asked for by name."""
        expression = expression or self.indices or "*"
        wanted = open_indices(expression, self.params.get("expand_wildcards", "open")) or "*"
        engines = self.pipeline.chooser.named(self.caller, wanted, self.timeout, self.ignores_unavailable)
        if not engines and not flag("allow_no_indices", self.params.get("allow_no_indices", "true")):
            raise UnknownIndexError(f"no such index [{expression}]")
        for engine in engines:
            if engine.problem and not engine.indices and not (engine.is_optional or with_broken):
                raise engine.problem
        return [engine for engine in engines if engine.indices or with_broken]


class Reply(NamedTuple):
    body: Any
    status: int = 200


Endpoint = Callable[[Call], Reply]
