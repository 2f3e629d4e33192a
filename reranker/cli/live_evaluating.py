"""What `eval`, `pool` and `tune` do when they have engines in place of files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import structs

from reranker.cli.options import open_reranker
from reranker.cli.terminal import counted, progress, say, with_progress
from reranker.config import Config
from reranker.engines.resolution import names_own_engines, patterns_by_cluster
from reranker.errors import InputError, some
from reranker.evaluation import live
from reranker.evaluation.live_pooling import pool_tables
from reranker.evaluation.measures import Evaluator
from reranker.evaluation.systems import System, Systems
from reranker.evaluation.tuning_result import Tuning
from reranker.formats.pages import Query
from reranker.fusion.lists import Table
from reranker.search.reranker import Reranker

_DISCOVERY_SECONDS = 60


@dataclass(frozen=True)
class Setup:
    """The engines and topics that a command's options name."""

    config: Config
    texts: Mapping[str, str]  # empty if no topics were given
    cluster: str | None
    indices: str | None
    methods: Sequence[str] = ()
    rerank: str | None = None

    def topics(self) -> Mapping[str, str]:
        if not self.texts:
            raise InputError("there are no queries to ask the engines: pass `topics`")
        return self.texts

    def open(self) -> Reranker:
        return open_reranker(self.cluster, self.config, self.indices, self.rerank)


class LiveRuns(NamedTuple):
    runs: dict[str, live.Run]
    queries: list[str]  # those that are both judged and among the topics
    seconds: dict[str, float]


def search_all(setup: Setup, evaluator: Evaluator, is_timed: bool) -> LiveRuns:
    """Every system's results for the judged topics."""
    topics = live.judged_topics(setup.topics(), evaluator.qrels)
    with setup.open() as reranker:
        systems = Systems(reranker, setup.methods)
        rows = systems.all()
        with progress("timing") as advance:
            seconds = systems.seconds(rows, topics, advance) if is_timed else {}
        with progress("searches", len(rows) * len(topics)) as advance:
            runs = live.served_runs(systems, rows, topics, live.list_length(evaluator, reranker.config), advance)
    systems.warn_of_keys()
    live.check_ids(runs, evaluator.qrels)
    _warn_of_unrecorded(systems, rows, runs)
    return LiveRuns(runs, list(topics), seconds)


def tables(setup: Setup, depth: int) -> Iterator[tuple[Query, Table]]:
    """What goes into the pool."""
    topics = setup.topics()
    empty = []
    with setup.open() as reranker:
        for query, table in with_progress(
            pool_tables(Systems(reranker, setup.methods), topics, depth), "topics", len(topics)
        ):
            if not table.votes.size:
                empty.append(query.key)
            yield query, table
    if empty:
        say(f"warning: there are no results for {counted(len(empty), 'topic')}: {some(empty, 50)}")


def tune(setup: Setup, evaluator: Evaluator, max_engines: int | None) -> Tuning:
    """The outcome's config names its cluster and engines, and has been searched with."""
    topics = live.judged_topics(setup.topics(), evaluator.qrels)
    config = live.tuning_config(_with_engines(setup), evaluator)
    with open_reranker(setup.cluster, config) as reranker, progress("trying settings") as advance:
        tuning = live.tune_live(reranker, topics, evaluator, max_engines=max_engines, progress=advance)
    tuning = replace(tuning, config=_with_cluster(tuning.config, setup.cluster))
    with open_reranker(None, tuning.config) as reranker, progress("checking the config") as advance:
        return live.with_served_scores(tuning, reranker, topics, evaluator, advance)


def _with_engines(setup: Setup) -> Config:
    """Where `--indices` chooses among the config's engines, the others keep their settings and get weight 0."""
    config = setup.config
    if not setup.indices or not names_own_engines(config, setup.indices):
        return config.overridden(indices=setup.indices)
    bare = structs.replace(config, rerank=None)
    with open_reranker(setup.cluster, bare, setup.indices) as reranker:
        chosen = {engine.name for engine in reranker.engines()}
    with open_reranker(setup.cluster, bare) as reranker:
        known = reranker.pipeline.catalog.current(_DISCOVERY_SECONDS).engines  # those that are left out may be broken
    left_out = {engine.name: 0.0 for engine in known if engine.name not in chosen}
    return config.overridden(weights=config.weights | left_out)


def _with_cluster(config: Config, url: str | None) -> Config:
    if not url or "default" not in patterns_by_cluster(config):
        return config
    if "@" in url and url == os.environ.get("RERANKER_CLUSTER"):
        url = "${RERANKER_CLUSTER}"  # it has a password, which can stay where it is
    others = {name: own for name, own in config.clusters.items() if name != "default"}
    return structs.replace(config, cluster=config.cluster_at(url), clusters=others)


def _warn_of_unrecorded(systems: Systems, rows: Sequence[System], runs: Mapping[str, live.Run]) -> None:
    """A live index may simply have no match. A recorded engine with none was probably never asked."""
    for row in rows:
        missing = [topic for topic, docs in runs[row.name].items() if not docs]
        if missing and systems.recorded.issuperset(row.voters):
            say(f"warning: {row.name} lacks {counted(len(missing), 'judged query')}, scored as zero: {some(missing)}")
