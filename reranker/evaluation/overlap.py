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
    jaccard: float  # shared, over what either returned


@dataclass(frozen=True)
class Overlap:
    levels: list[Level]
    merges: int  # the sum over results of their engines less one
    pairs: list[Pair]  # the most alike first


def overlap(tables: Iterable[tuple[Query, Table]], engines: Sequence[str], qrels: Qrels | None = None) -> Overlap:
    """A result is relevant if any of its copies is."""
    results, judged, relevant = Counter[int](), Counter[int](), Counter[int]()
    shared = np.zeros((len(engines), len(engines)), np.int64)
    numbers = {name: number for number, name in enumerate(engines)}
    for query, table in tables:
        votes = table.votes
        results.update(votes.count.tolist())
        present = [numbers[name] for name in votes.engines]
        shared[np.ix_(present, present)] += shared_results(votes.group, votes.engine, len(present)).astype(np.int64)
        if qrels and (graded := qrels.of(query)):
            copies = [graded.get(doc, -np.inf) for doc in comparable(table.doc_ids(votes.all_rows))]
            best = np.full(votes.size, -np.inf)
            np.maximum.at(best, votes.all_groups, copies)
            judged.update(votes.count[np.isfinite(best)].tolist())
            relevant.update(votes.count[best > 0].tolist())
    if qrels and not judged:
        raise InputError("the results have nothing in common with the qrels: check the query and document ids")
    pairs = [
        Pair((engines[a], engines[b]), int(both := shared[a, b]), float(both / (shared[a, a] + shared[b, b] - both)))
        for a, b in zip(*np.triu(shared, 1).nonzero(), strict=True)
    ]
    return Overlap(
        [Level(count, results[count], judged[count], relevant[count]) for count in sorted(results)],
        sum((count - 1) * number for count, number in results.items()),
        sorted(pairs, key=lambda pair: -pair.jaccard),
    )


def ask(reranker: "Reranker", topics: Mapping[str, str]) -> Iterator[tuple[Query, Table]]:
    """The tables of these topics, or else of all recorded queries, under the ids that they were recorded with."""
    texts = topics or {text: text for text in reranker.recorded_queries()}
    if not texts:
        raise InputError("these engines have no recorded queries: pass --topics")
    for topic in reranker.run(texts):
        table = topic.ranking.table
        yield Query(topic.id if topics or not table.keys else table.source(0).get("query_id"), topic.text), table
