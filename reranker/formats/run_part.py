"""A part of a run: the ranked lists of some queries, end to end."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reranker.formats.pages import Query
from reranker.formats.run_order import falling, nearly_exact, unique_ids, with_marked_ties
from reranker.fusion.ranking import Ranking
from reranker.fusion.votes import Floats, Ints


class RunPart(NamedTuple):
    """The last four columns have a row for each result."""

    queries: Sequence[Query]
    is_fused: bool  # of several engines
    query: Ints  # a place in `queries`
    rank: Ints
    docs: Any  # a list, or a polars Series of ids that come from runs
    scores: Floats

    @classmethod
    def of(cls, queries: Sequence[Query], ranking: Ranking, size: int | None) -> "RunPart":
        """The first `size` results of each query that the ranking has."""
        votes = ranking.table.votes
        if votes.query is None:
            rows, scores = ranking.rows(size), ranking.scores(size)
            query, rank = np.zeros(len(rows), np.int64), np.arange(1, len(rows) + 1)
        else:
            rows, scores, query = ranking.rows(), ranking.scores(), votes.query
            rank = np.arange(1, len(rows) + 1) - query.searchsorted(np.arange(len(queries)))[query]
            if size:
                kept = rank <= size
                rows, scores, query, rank = rows[kept], scores[kept], query[kept], rank[kept]
        return cls(queries, len(votes.engines) > 1, query, rank, ranking.table.doc_ids(rows), scores)

    def written_scores(self) -> NDArray[np.floating]:
        """For a file. One engine's scores may be fused later, so they keep their digits and their ties."""
        return falling(self.scores, self.query) if self.is_fused else with_marked_ties(self.scores)

    def items(self) -> Iterator[tuple[str, dict[str, float]]]:
        """Each query's key, and its `{document: score}`."""
        docs = self.docs.to_list() if hasattr(self.docs, "to_list") else self.docs
        scores = nearly_exact(self.scores, self.query).tolist()
        bounds = self.query.searchsorted(np.arange(len(self.queries) + 1)).tolist()
        for query, start, stop in zip(self.queries, bounds, bounds[1:], strict=False):
            yield query.key, dict(zip(unique_ids(query.key, docs[start:stop]), scores[start:stop], strict=True))
