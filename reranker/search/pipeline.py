"""One question put to many engines: who answered, who failed, and the documents of the page."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, TypeVar

from reranker.cluster.connection import Cluster, path, reason
from reranker.cluster.executor import MultiSearchExecutor
from reranker.cluster.messages import Call, Request, Search, Task
from reranker.cluster.threads import Workers
from reranker.engines import live, recorded
from reranker.engines.query import FetchOptions, Json, SearchQuery
from reranker.engines.resolution import Engine
from reranker.engines.results import Answer
from reranker.errors import ClusterError, DeadlineExceeded, InputError, SearchError, some
from reranker.formats.pages import page_id
from reranker.fusion.lists import RankedList
from reranker.fusion.ranking import Hit
from reranker.search.breaker import CircuitBreaker

T = TypeVar("T")
_EVERYTHING = FetchOptions()
_WITHHELD = "the search failed. The engine is filtered, so the reason, which can quote hidden documents, is not shown"


@dataclass(frozen=True)
class EngineSet:
    """The engines that take part in a search, and the means to reach them."""

    pool: Workers
    clusters: Mapping[str, Cluster]
    engines: list[Engine]
    weights: dict[str, float]
    depths: dict[str, int]
    content: Sequence[str]

    def cluster(self, engine: Engine) -> Cluster:
        return self.clusters[engine.settings.cluster]

    def ask_all(self, inquiries: Sequence["Inquiry"], deadline: float) -> None:
        """Many questions at once."""
        tasks = {(inquiry, name): task for inquiry in inquiries for name, task in inquiry.tasks().items()}
        for (inquiry, name), outcome in MultiSearchExecutor(self.pool, tasks).run(deadline).items():
            inquiry.note(name, outcome)

    def run_one(self, engine: Engine, task: Task[T], deadline: float) -> T:
        outcome = MultiSearchExecutor(self.pool, {0: (self.cluster(engine), task)}).run(deadline)[0]
        if isinstance(outcome, ClusterError):
            raise outcome
        return outcome

    def count(self, deadline: float) -> dict[str, int | ClusterError]:
        """How many documents each engine has, within its fixed filter."""

        def task(engine: Engine) -> Task[int]:
            query = {"bool": {"filter": engine.settings.filter or []}}
            reply = yield Search({"index": engine.target}, {"size": 0, "query": query, "track_total_hits": True})
            if reply.problem:
                raise ClusterError(reply.problem)
            return int(reply.found.total["value"])

        return MultiSearchExecutor(self.pool, {e.name: (self.cluster(e), task(e)) for e in self.engines}).run(deadline)

    def probe(self, deadline: float) -> dict[str, int | None]:
        """For each engine, the HTTP status with which its cluster refuses an empty search, or None."""
        nothing = {"size": 0, "query": {"match_none": {}}}
        tasks = {e.name: (self.cluster(e), _just(Search({"index": e.target}, nothing))) for e in self.engines}
        outcomes = MultiSearchExecutor(self.pool, tasks).run(deadline)
        return {
            name: outcome.status if isinstance(outcome, ClusterError) else None for name, outcome in outcomes.items()
        }


class Inquiry:
    def __init__(
        self, panel: EngineSet, question: SearchQuery, showing: FetchOptions = _EVERYTHING, aggs: Json | None = None
    ):
        self._panel, self._question, self._showing, self._aggs = panel, question, showing, aggs
        self._answers: dict[str, Answer] = {}
        self._errors = {engine.name: ClusterError(engine.problem, 503) for engine in panel.engines if engine.problem}
        self._recorded = [engine.name for engine in panel.engines if engine.kind == "recorded"]
        self._text = ""
        self.by_text = False
        self.seconds: dict[str, float] = {}
        if self._recorded:
            who = f"the recorded engine {self._recorded[0]}"
            self._text = question.text(who)
            if question.filters or question.post_filter:
                raise InputError(
                    f"{who} cannot honour a [{'filter' if question.filters else 'post_filter'}]: remove it"
                )
            recorded.check_highlight(showing.highlight or {})
        if "relevant" in question.params and not any(e.has_feedback or e.settings.template for e in panel.engines):
            raise InputError("no engine here learns from relevant documents: use one loaded with --model feedback")
        if aggs:
            self._check_aggs()

    def tasks(self) -> dict[str, tuple[Cluster, Task[Answer]]]:
        panel, preference, id_ = self._panel, self._question.preference(), page_id(self._text)

        def task(engine: Engine, depth: int) -> Task[Answer]:
            if engine.kind == "live":
                if panel.cluster(engine).forwards:  # a role that hides `url` leaves the doc values of `url.raw` open
                    engine = replace(engine, key=engine.key._replace(values=None))
                return live.ask(engine, self._question, depth, panel.content, preference)
            if self.by_text:
                return recorded.ask_by_text(engine, self._text, depth, preference)
            return recorded.ask(engine, self._text, id_, depth)

        able = (engine for engine in panel.engines if engine.name not in self._errors)
        return {engine.name: (panel.cluster(engine), task(engine, panel.depths[engine.name])) for engine in able}

    def note(self, engine: str, outcome: Answer | ClusterError) -> None:
        is_filtered = any(own.is_filtered for own in self._panel.engines if own.name == engine)
        if isinstance(outcome, ClusterError):
            if is_filtered and not isinstance(outcome, DeadlineExceeded):
                outcome = ClusterError(_WITHHELD, outcome.status)
            self._errors[engine] = outcome
            self._answers.pop(engine, None)
        else:
            if is_filtered and outcome.problem and not outcome.problem.startswith("timed out"):
                outcome.problem = _WITHHELD
            self._answers[engine] = outcome

    def ask(self, started: float, timeout: float, rests: CircuitBreaker) -> None:
        """Gets each engine's list, and leaves time to fetch the page."""
        reserve = 0 if len(self._recorded) == len(self._panel.engines) else min(0.3 * timeout, 0.5)
        resting, strained = rests.admit(self._panel.depths, timeout)
        for name in resting:
            self._errors.setdefault(
                name, DeadlineExceeded("timed out just now, and is left out for a few seconds", 504)
            )
        late = self._dispatch(self.tasks(), started, started + timeout - reserve, strained)
        late += [name for name, answer in self._answers.items() if (answer.problem or "").startswith("timed out")]
        rests.record(self._panel.depths.keys() - late - resting, late, timeout)
        if self.is_unknown():
            self.by_text = True
            self._dispatch(self.tasks(), started, started + timeout)

    def is_unknown(self) -> bool:
        """Whether all engines are recorded, none failed, and none has the query."""
        lacking = (isinstance(a, recorded.RecordedAnswer) and not a.has_query for a in self._answers.values())
        return not self._errors and all(lacking)

    def lists(self) -> dict[str, RankedList]:
        """Raises SearchError if every engine failed: that is never an empty success."""
        if not any(answer.ranked.keys or not answer.problem for answer in self._answers.values()):
            failures, statuses = self.failures(), {error.status for error in self._errors.values()}
            status = statuses.pop() if len(statuses) == 1 and statuses <= {400, 401, 403, 429, 504} else 503
            causes = {why: [name for name in failures if failures[name] == why] for why in set(failures.values())}
            told = some((f"{some(names, 3)}: {why}" for why, names in sorted(causes.items())), 3)
            raise SearchError(f"every engine failed. {told}", failures, status)
        return {name: answer.ranked for name, answer in self._answers.items()}

    def failures(self) -> dict[str, str]:
        partial = {name: answer.problem for name, answer in self._answers.items() if answer.problem}
        return dict(sorted((partial | {name: str(error) for name, error in self._errors.items()}).items()))

    def cut(self) -> list[str]:
        return sorted(name for name, answer in self._answers.items() if answer.has_more)

    def fetch(self, hits: Sequence[Hit], deadline: float) -> bool:
        """Gives the hits their documents. False if a list changed instead, and the page must be cut again."""
        wanted: dict[str, list[int]] = {}
        for hit in hits:
            if not self._answers[hit.engine].holds(hit.position):
                wanted.setdefault(hit.engine, []).append(hit.position)
        before: dict[str, Any] = {name: self._answers[name] for name in wanted}
        tasks = {n: (self._panel.cluster(a.engine), live.fetch(a, wanted[n], self._showing)) for n, a in before.items()}
        if tasks:  # some time is kept back for the page that follows if an engine fails now
            self._dispatch(tasks, None, deadline - (deadline - monotonic()) / 4)
        if any(self._answers.get(name) is not answer for name, answer in before.items()):
            return False
        for hit in hits:
            hit.source, hit.meta = self._answers[hit.engine].document(hit.position, self._showing)
        return True

    def aggregate(self, deadline: float, typed_keys: bool) -> Json | None:
        """What OpenSearch gives for the same query over the engines that answered."""
        if not self._aggs:
            return None
        engines = [answer.engine for answer in self._answers.values()]
        query = {"bool": {"must": live.own_query(engines[0], self._question), "filter": self._question.filters}}
        targets = ",".join(sorted({engine.target for engine in engines}))
        limit = f"{max(int((deadline - monotonic()) * 700), 1)}ms"
        body = {"size": 0, "query": query, "aggs": self._aggs, "timeout": limit}
        call = Call(path(targets, "_search"), body, {"typed_keys": str(typed_keys).lower()})
        try:
            reply = self._panel.run_one(engines[0], _just(call), deadline)
        except DeadlineExceeded:
            reply = {"timed_out": True}
        if reply.get("timed_out"):
            self._errors["aggs"] = DeadlineExceeded("timed out: the aggregations are missing or incomplete")
        for failure in reply.get("_shards", {}).get("failures", ()):
            name = next((engine.name for engine in engines if failure.get("index") in engine.indices), "aggs")
            self._errors[name] = ClusterError(f"it is missing from the aggregations: {reason(failure.get('reason'))}")
        aggregations: Json = reply.get("aggregations", {})
        return aggregations

    def _check_aggs(self) -> None:
        first = self._panel.engines[0]
        for engine in self._panel.engines:
            reasons = {
                "is recorded": engine.kind == "recorded",
                "is filtered": engine.is_filtered,
                "is on another cluster": engine.settings.cluster != first.settings.cluster,
                "has a query of its own": engine.settings.template
                or engine.settings.collapse
                or engine.has_feedback
                or live.own_query(engine, self._question) != live.own_query(first, self._question),
            }
            if why := next((why for why, holds in reasons.items() if holds), None):
                raise InputError(f"[aggs] has no right answer here, as the engine {engine.name} {why}: remove it")

    def _dispatch(
        self, tasks: Mapping[str, Any], started: float | None, deadline: float, alone: Collection[str] = ()
    ) -> list[str]:
        """Returns the engines that were late."""
        dispatch: MultiSearchExecutor[str, Answer] = MultiSearchExecutor(self._panel.pool, tasks, alone)
        outcomes = dispatch.run(deadline)
        for name, outcome in outcomes.items():
            self.note(name, outcome)
        if started is not None:
            self.seconds |= {name: dispatch.finished.get(name, deadline) - started for name in outcomes}
        return [name for name, outcome in outcomes.items() if isinstance(outcome, DeadlineExceeded)]


def _just(request: Request) -> Task[Any]:
    return (yield request)
