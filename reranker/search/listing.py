"""Lists what the engines hold: their sizes, and the queries that were recorded."""

from time import monotonic
from typing import Any

from reranker.cluster.executor import MultiSearchExecutor
from reranker.cluster.messages import Search, Task
from reranker.dsl.grammar import Json
from reranker.engines.catalog import LONGEST_DISCOVERY
from reranker.engines.engine import Engine
from reranker.engines.recorded import RecordedEngine, recorded_queries
from reranker.errors import ClusterError
from reranker.search.pipeline import Pipeline
from reranker.search.state import Caller


def describe(pipeline: Pipeline) -> list[Json]:
    catalog, clusters = pipeline.catalog, pipeline.operator.clusters
    engines, mistakes = catalog.current(2 * LONGEST_DISCOVERY)
    if mistakes or (catalog.errors and len(clusters) == 1):
        raise [*catalog.errors.values(), *mistakes][0]
    tasks = {engine: (clusters[engine.cluster], _size(engine)) for engine in engines}
    executor = MultiSearchExecutor[Engine, int](pipeline.workers, tasks, patience=LONGEST_DISCOVERY / 3)
    sizes = executor.run(monotonic() + LONGEST_DISCOVERY)
    return [_row(engine, sizes[engine]) for engine in engines]


def queries(pipeline: Pipeline, caller: Caller, prefix: str | None, most: int) -> list[str]:
    timeout = 600 if prefix is None else pipeline.config.timeout
    weights = pipeline.config.all_weights()
    by_cluster: dict[str, list[Engine]] = {}
    for engine in pipeline.chooser.visible(caller, timeout):
        if isinstance(engine, RecordedEngine) and not engine.problem and weights.get(engine.name, 1):
            by_cluster.setdefault(engine.cluster, []).append(engine)
    tasks = {name: (caller.clusters[name], recorded_queries(own, prefix, most)) for name, own in by_cluster.items()}
    found: set[str] = set()
    for outcome in MultiSearchExecutor[str, Any](pipeline.workers, tasks).run(monotonic() + timeout).values():
        if isinstance(outcome, ClusterError):
            raise outcome
        found.update(outcome)
    return sorted(found, key=str.casefold)[:most]


def _size(engine: Engine) -> Task[int]:
    body = {"size": 0, "query": {"bool": {"filter": engine.filters}}, "track_total_hits": True}
    reply = yield Search(engine.target, body)
    if reply.problem:
        raise reply.problem
    return int(reply.found.total.value)


def _row(engine: Engine, size: int | ClusterError) -> Json:
    problem = engine.problem or (size if isinstance(size, ClusterError) else engine.warning)
    return {
        "engine": engine.name,
        "index": engine.target,
        "kind": engine.description,
        "size": None if isinstance(size, ClusterError) else size,
        "key": None if engine.settings.key is False else engine.key.path,
        "problem": problem and str(problem),
    }
