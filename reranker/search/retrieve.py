"""Asks the engines for their lists."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reranker.cluster.executor import Split
from reranker.cluster.messages import Task
from reranker.engines.engine import EngineResult, Reading, Source
from reranker.engines.recorded import RecordedResult
from reranker.errors import ClusterError, SearchError, some
from reranker.search.state import SearchState


class Ask(NamedTuple):
    search: SearchState
    source: Source
    reading: Reading


def retrieve(asks: Sequence[Ask], deadline: float) -> None:
    """Puts each result in its search's last round, and notes each failure. Several searches can share requests."""
    if not asks:
        return
    executor, outcomes = _run(asks, deadline)
    for (search, source), outcome in outcomes.items():
        if isinstance(outcome, ClusterError):
            search.fail(source.engines, outcome)
        else:
            search.rounds[-1][source] = outcome
        seconds = executor.finished.get((search, source), deadline) - search.started
        search.seconds |= {engine.name: seconds for engine in source.engines}


def look_up(search: SearchState, sources: Sequence[Source], reading: Reading) -> list[EngineResult] | None:
    """For extras that the search can do without: all the results, or None. No engine fails for them."""
    if not sources:
        return []
    _, outcomes = _run([Ask(search, source, reading) for source in sources], search.after(0.5))
    results = [own for own in outcomes.values() if isinstance(own, EngineResult) and not own.problem]
    return results if len(results) == len(outcomes) else None


def next_round(search: SearchState, sources: Sequence[Source], reading: Callable[[Source], Reading]) -> None:
    """Reads the first round from `sources`. A later one reads deeper in those that have more."""
    previous = search.rounds[-1] if search.rounds else {}
    search.rounds.append({source: result for source, result in previous.items() if not result.can_go_on})
    if previous:
        sources = [source for source, result in previous.items() if result.can_go_on]
    deadline = search.after(0.6) if previous else search.list_deadline
    retrieve([Ask(search, source, reading(source)) for source in sources], deadline)


def is_unrecorded(search: SearchState) -> bool:
    """Whether all engines that answered are recorded, and none has the query."""
    results = search.rounds[0].values()
    has_live = bool(search.engine_set.live)
    return bool(results) and not has_live and not any(isinstance(r, RecordedResult) and r.has_query for r in results)


def check_answered(search: SearchState) -> None:
    """That every engine failed is never an empty success."""
    results = search.rounds[-1].values() if search.rounds else ()
    if any(result.ranked.keys or not result.problem for result in results):
        return
    errors = search.all_errors()
    if errors:
        causes: dict[str, list[str]] = {}
        for name, error in errors.items():
            causes.setdefault(str(error), []).append(name)
        told = some((f"{some(names, 3)}: {why}" for why, names in sorted(causes.items())), 3)
        raise SearchError(f"every engine failed. {told}", errors)


def _run(asks: Sequence[Ask], deadline: float) -> tuple[Any, dict[tuple[SearchState, Source], Any]]:
    tasks = {(ask.search, ask.source): (ask.source.engines[0].cluster, _task(ask)) for ask in asks}
    alone = [(search, source) for search, source in tasks if search.alone and source.engines[0].name in search.alone]
    executor = asks[0].search.executor(tasks, alone)
    return executor, executor.run(deadline)


def _task(ask: Ask) -> Task[EngineResult | Split]:
    outcome = yield from ask.source.retrieve(ask.search.request, ask.reading)
    if isinstance(outcome, Split):
        return outcome._replace(tasks={(ask.search, part): task for part, task in outcome.tasks.items()})
    return outcome
