"""What an engine of either kind answers."""

from dataclasses import dataclass, field

from reranker.engines.query import FetchOptions, Json
from reranker.engines.resolution import Engine
from reranker.fusion.lists import RankedList


@dataclass(slots=True)
class Answer:
    engine: Engine
    ranked: RankedList
    has_more: bool = False  # the depth cut its list
    problem: str | None = None  # why the list may be incomplete
    documents: dict[int, tuple[Json, Json]] = field(default_factory=dict)  # source and metadata, by position

    def __post_init__(self) -> None:
        self.ranked.place(self.engine.settings.base_url, private=self.engine.settings.key is False)

    def holds(self, position: int) -> bool:
        """Whether `document` can be called with no fetch first."""
        return position in self.documents

    def document(self, position: int, showing: FetchOptions) -> tuple[Json, Json]:
        return self.documents[position]
