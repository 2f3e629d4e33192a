"""Scores and tunes the engines of a `Reranker` on a list of topics."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from reranker.config import Config
from reranker.errors import InputError, some
from reranker.evaluation.judgments import Qrels
from reranker.evaluation.measures import Evaluator
from reranker.evaluation.mismatch import near_miss
from reranker.evaluation.systems import Progress, System, Systems
from reranker.evaluation.tuning import tune_tables
from reranker.evaluation.tuning_result import Tuning
from reranker.formats.pages import Query
from reranker.fusion.lists import Table
from reranker.search.pipeline import SEARCH_DEPTH
from reranker.search.reranker import Reranker

log = logging.getLogger(__name__)

Run = dict[str, list[str]]
_SAME_SCORE = 5e-5  # less than a table shows


def judged_topics(topics: Mapping[str, str], qrels: Qrels) -> dict[str, str]:
    """The text of each topic that has judgments, by the judgments' name for it."""
    judged = {}
    for topic, text in topics.items():
        name = qrels.name_of(Query(topic, text))
        if name in qrels.grades:
            judged[name] = text
    unasked = [query for query in qrels.grades if query not in judged]
    miss = near_miss([topic for topic in topics if topic not in judged], unasked)
    if not judged:
        cause = miss or f"they have {some(topics, 3)}, and the qrels have {some(unasked, 3)}: check the query ids"
        raise InputError(f"the topics have no query in common with the qrels; {cause}")
    if unasked:
        log.warning("judged queries that the topics lack are left out: %s", miss or some(unasked))
    return judged


def list_length(evaluator: Evaluator, config: Config) -> int:
    """How many hits of each system are scored. It is the same for all, so that none wins by a longer list."""
    return evaluator.depth or max(evaluator.deepest_cutoff, config.depth or SEARCH_DEPTH)


def served_runs(
    systems: Systems, chosen: Sequence[System], topics: Mapping[str, str], size: int, progress: Progress
) -> dict[str, Run]:
    """The ids of each chosen system's first `size` hits for each topic. `progress` counts searches."""
    runs: dict[str, Run] = {system.name: {} for system in chosen}
    for topic, hits in systems.results([own for own in chosen if not own.is_engine], topics, size):
        for name, own in hits.items():
            runs[name][topic] = list(map(systems.doc_id, own))
        progress(len(hits))
    for system in (own for own in chosen if own.is_engine):
        for topic, ids in systems.ids_of_engine(system, topics, size):
            runs[system.name][topic] = ids
            progress(1)
    return runs


def check_ids(runs: Mapping[str, Run], qrels: Qrels) -> None:
    """One index may well have no judged document. If no system has any, the ids do not meet."""
    together: Run = {}
    for run in runs.values():
        for topic, docs in run.items():
            together.setdefault(topic, []).extend(docs)
    if not any(together.values()):
        raise InputError("no engine has results for any judged topic: check `indices` and `topics`")
    qrels.check(together, "the search")


def tuning_config(config: Config, evaluator: Evaluator) -> Config:
    """With the depth fixed, because `run` and `search` have different defaults."""
    depth = config.depth or max(SEARCH_DEPTH, evaluator.deepest_cutoff)
    return config.overridden(depth=depth)


def tune_live(
    reranker: Reranker,
    topics: Mapping[str, str],
    evaluator: Evaluator,
    *,
    max_engines: int | None = None,
    progress: Progress = lambda done: None,
) -> Tuning:
    """Tunes the first stage. Each engine is asked once for each topic, and all settings are tried on those lists.

    Args:
        reranker: Has the engines, and a config from `tuning_config`.
        topics: The text of each judged topic, by its id.
        evaluator: Has the judgments, and the one measure to raise.
        max_engines: Keep only this many engines.
        progress: Is called with the number of steps done since the last call.
    """
    systems = Systems(reranker)
    config = reranker.config
    evaluator = evaluator.cut_at(list_length(evaluator, config))
    tables, merged = _tables(systems, topics, "auto", progress), None
    if _share_statistics(systems, topics):
        tables, merged = _tables(systems, topics, "rrf", progress), tables
    tuning = tune_tables(
        tables, systems.voters, evaluator, config, merged=merged, max_engines=max_engines, progress=progress
    )
    systems.warn_of_keys()
    weights = tuning.config.weights
    if not all(weights.get(name, 1) for name in systems.voters):
        # An alias of an index that is switched off would otherwise vote in its place.
        weights = weights | {name: 0.0 for name in systems.engines if name not in systems.voters}
    return replace(tuning, config=tuning.config.overridden(weights=weights))


def with_served_scores(
    tuning: Tuning, reranker: Reranker, topics: Mapping[str, str], evaluator: Evaluator, progress: Progress
) -> Tuning:
    """Searches with the tuned config, which `reranker` must have, to see that it serves what was measured."""
    systems = Systems(reranker)
    stages = [system for system in (systems.first_stage, systems.second_stage) if system]
    runs = served_runs(systems, stages, topics, list_length(evaluator, tuning.config), progress)
    served = {name: evaluator.of_queries(run, topics)[tuning.measure] for name, run in runs.items()}
    first = served[systems.first_stage.name]
    if abs(first - tuning.fitted) > _SAME_SCORE:
        log.warning(
            "the config scores %.4f when it is served, and %.4f in tuning: compare it with others by reranker eval",
            first,
            tuning.fitted,
        )
    return replace(tuning, served=served)


def _tables(
    systems: Systems, topics: Mapping[str, str], method: str, progress: Progress
) -> Iterator[tuple[Query, Table]]:
    """Under `auto`, each table also has how well each engine suits its query."""
    unknown = []
    for topic in systems.run(topics, method=method):
        if topic.is_unknown:
            unknown.append(topic.id)
        progress(1)
        yield Query(topic.id, topic.text), topic.ranking.table
    if len(unknown) == len(topics):
        raise InputError("no engine has recorded any judged topic: check `topics` and `field`")
    if unknown:
        log.warning("topics that no engine has recorded score zero: %s", some(unknown))


def _share_statistics(systems: Systems, topics: Mapping[str, str]) -> bool:
    """Whether `auto` has the cluster score all engines by one set of word statistics. A few topics show that."""
    sample = dict(islice(topics.items(), 5))
    return any(topic.shares_statistics for topic in systems.run(sample, method="auto"))
