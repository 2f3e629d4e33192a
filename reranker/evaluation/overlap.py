"""How far engines return the same results, and whether results that many return are more often relevant."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reranker.errors import InputError
from reranker.evaluation.judgments import Qrels, comparable
from reranker.formats.pages import Query
from reranker.fusion.agreement import shared_results
from reranker.fusion.lists import Table
from reranker.fusion.votes import Ints

if TYPE_CHECKING:
    from reranker.search.reranker import Reranker


@dataclass(frozen=True)
class Level:
    """The results that this many engines returned."""

    engines: int
    results: int
    judged: int
    relevant: int


@dataclass(frozen=True)
class Pair:
    engines: tuple[str, str]
    shared: int
    jaccard: float  # the shared results, as a share of those that either engine returned


@dataclass(frozen=True)
class Overlap:
    levels: list[Level]
    merges: int  # a result that n engines returned counts as n - 1 merges
    pairs: list[Pair]  # the most alike first


def overlap(tables: Iterable[tuple[Query, Table]], engines: Sequence[str], qrels: Qrels | None = None) -> Overlap:
    """Counts the results that engines share.

    Args:
        tables: Each query's results.
        engines: The names of all engines in the tables.
        qrels: Also count the judged and the relevant results. A result is relevant if any of its copies is.
    """
    results, judged, relevant = Counter[int](), Counter[int](), Counter[int]()
    shared = np.zeros((len(engines), len(engines)), np.int64)
    numbers = {name: number for number, name in enumerate(engines)}
    seen: dict[str, Sequence[str]] = {}
    queries = []
    for query, table in tables:
        queries.append(query)
        votes = table.votes
        results.update(votes.count.tolist())
        present = [numbers[name] for name in votes.engines]
        shared[np.ix_(present, present)] += shared_results(votes.group, votes.engine, len(present)).astype(np.int64)
        if qrels:
            graded = qrels.of(query)
            ids = comparable(table.doc_ids(votes.all_rows)) if graded else []
            seen[qrels.name_of(query)] = ids
            if graded:
                best = np.full(votes.size, -np.inf)
                np.maximum.at(best, votes.all_groups, [graded.get(id_, -np.inf) for id_ in ids])
                judged.update(votes.count[np.isfinite(best)].tolist())
                relevant.update(votes.count[best > 0].tolist())
    if qrels:
        qrels.check_queries(queries)
        qrels.check(seen, "the input")
    return Overlap(
        levels=[Level(count, results[count], judged[count], relevant[count]) for count in sorted(results)],
        merges=sum((count - 1) * number for count, number in results.items()),
        pairs=_pairs(shared, engines),
    )


def _pairs(shared: Ints, engines: Sequence[str]) -> list[Pair]:
    """`shared` has the number of results that each two engines have in common, and each one's own on its diagonal."""
    pairs = []
    for a, b in zip(*np.triu(shared, 1).nonzero(), strict=True):
        either = shared[a, a] + shared[b, b] - shared[a, b]
        pairs.append(Pair((engines[a], engines[b]), int(shared[a, b]), float(shared[a, b] / either)))
    return sorted(pairs, key=lambda pair: -pair.jaccard)


def ask(reranker: "Reranker", topics: Mapping[str, str]) -> Iterator[tuple[Query, Table]]:
    """The tables of these topics, or else of all recorded queries, under the ids that they were recorded with."""
    texts = topics or {text: text for text in reranker.recorded_queries()}
    if not texts:
        raise InputError("these engines have no recorded queries: pass `topics`")
    for topic in reranker.run(texts, method="rrf", rerank=False):
        table = topic.ranking.table
        is_recorded = not topics and table.keys
        query_id = table.source(0).get("query_id") if is_recorded else topic.id
        yield Query(query_id, topic.text), table
