"""What a search gives back."""

from dataclasses import dataclass, field

from reranker.dsl.grammar import Json
from reranker.errors import DeadlineExceeded, RerankerError
from reranker.fusion.ranking import Hit, Ranking


@dataclass
class Results:
    hits: list[Hit]
    total: int  # matching pages where all were seen, and else matching documents
    errors: dict[str, RerankerError]  # of each engine or stage that failed, wholly or partly
    method: str
    weights: dict[str, float]  # of every engine that was asked
    cut: list[str] = field(default_factory=list)  # engines that have more results than the depth, or than their window
    is_total_exact: bool = True
    max_score: float | None = None
    by_text: bool = False  # no engine had recorded the query, so results were ranked by their titles and snippets
    aggregations: Json | None = None
    suggest: Json | None = None
    selection: dict[str, Json] = field(default_factory=dict)  # with `explain`: how `auto` judged each engine
    extras: Json = field(default_factory=dict)  # what else the cluster said, such as `profile`
    seconds: dict[str, float] = field(default_factory=dict)  # until each engine's answer

    @property
    def failures(self) -> dict[str, str]:
        """Why each engine or stage that failed did."""
        return {name: str(error) for name, error in self.errors.items()}

    @property
    def timed_out(self) -> bool:
        return any(isinstance(error, DeadlineExceeded) for error in self.errors.values())


@dataclass
class TopicResults:
    id: str
    text: str
    ranking: Ranking
    failures: dict[str, str]
    cut: list[str]  # engines that have more results than the depth
    is_unknown: bool  # all engines are recorded, and none has this query
    shares_statistics: bool  # the cluster scored all engines as if they were one index
