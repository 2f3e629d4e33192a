"""Votes from whole runs, with no Python string for each line. They equal those of `fusion.lists.merge`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from reranker.config import Config
from reranker.errors import needs_extra
from reranker.formats.runs import Run
from reranker.fusion.lists import Table
from reranker.fusion.votes import Floats, Ints, Votes
from reranker.identity.columns import label_column
from reranker.identity.rules import Identity
from reranker.identity.urls import targets
from reranker.prefetch import prefetch_map

with needs_extra("eval"):
    import polars as pl

_ROWS_PER_BATCH = 50_000  # enough that the cost of a call to polars does not count


class _Lists(NamedTuple):
    """One query's list from each engine that has it."""

    query: str
    engines: list[str]
    docs: list[pl.Series]
    scores: list[Floats]


class _Results(NamedTuple):
    """The lists of some queries end to end, and their results, which are numbered query by query."""

    docs: pl.Series  # of each row
    group: Ints  # each row's result
    labels: pl.Series  # of each result
    query: Ints  # of each result
    has_redirects: bool

    def of_query(self, number: int, rows: slice) -> "_Results":
        own = slice(*self.query.searchsorted([number, number + 1]).tolist())
        group = self.group[rows] - own.start
        return _Results(self.docs[rows], group, self.labels[own], self.query[own], self.has_redirects)


class _RunVotes(Votes):
    labels: pl.Series

    def key_order(self, results: Ints) -> Ints:
        return self.labels[results].arg_sort().to_numpy()


class _RunTable(Table):
    keys: Any  # a polars Series
    has_redirects = False

    def doc_ids(self, rows: Ints) -> Sequence[str]:
        ids: Any = self.keys[rows]
        return targets(ids.to_list()) if self.has_redirects else ids


class RunTables:
    """Tabulates runs under a config, where `identity` has no rules but those for URLs. `runs` is sorted by name."""

    def __init__(self, runs: Mapping[str, Run], config: Config, identity: Identity, may_share: bool) -> None:
        self._runs, self._config, self._identity, self._may_share = runs, config, identity, may_share
        self._weights = config.all_weights()
        self._depths = {name: config.depth_of(name) for name in runs}
        self._has_urls = identity.compare != "exact" and any(run.has_urls for run in runs.values())

    def of(self, queries: Sequence[str]) -> Iterator[tuple[list[str], Table]]:
        """Each table, with the queries that it has."""
        return chain.from_iterable(prefetch_map(self._tables, self._batches(queries), lead=2, threads=2))

    def _batches(self, queries: Sequence[str]) -> Iterator[list[_Lists]]:
        batch, rows = [], 0
        for query in queries:
            engines = [name for name, run in self._runs.items() if query in run.spans]
            ranked = [self._runs[name].ranked(query, self._depths[name]) for name in engines]
            batch.append(_Lists(query, engines, [docs for docs, _ in ranked], [scores for _, scores in ranked]))
            rows += _size(batch[-1])
            if rows >= _ROWS_PER_BATCH:
                yield batch
                batch, rows = [], 0
        if batch:
            yield batch

    def _tables(self, batch: list[_Lists]) -> list[tuple[list[str], Table]]:
        results = self._identified(batch)
        # A lone engine's scores, and the ids that redirects lead to, are written query by query.
        if self._may_share and not results.has_redirects and all(len(lists.engines) > 1 for lists in batch):
            return [([lists.query for lists in batch], self._table(batch, results))]
        spans = starmap(slice, pairwise(accumulate(map(_size, batch), initial=0)))
        return [
            ([lists.query], self._table([lists], results.of_query(number, rows)))
            for number, (lists, rows) in enumerate(zip(batch, spans, strict=True))
        ]

    def _identified(self, batch: list[_Lists]) -> _Results:
        docs = pl.concat([docs for lists in batch for docs in lists.docs], rechunk=True)
        query = np.arange(len(batch)).repeat(list(map(_size, batch)))
        group, examples = _numbered(query, docs)
        if not self._has_urls:
            return _Results(docs, group, docs[examples], query[examples], has_redirects=False)
        group, examples = _in_row_order(group, examples)
        labels, has_redirects = label_column(docs[examples], self._identity)
        merged, firsts = _numbered(query[examples], labels)
        return _Results(docs, merged[group], labels[firsts], query[examples[firsts]], has_redirects)

    def _table(self, batch: list[_Lists], results: _Results) -> Table:
        engines = [name for lists in batch for name in lists.engines]
        scores = [own for lists in batch for own in lists.scores]
        lengths = np.array(list(map(len, scores)))
        votes = _RunVotes(
            engines,
            weights=np.array([self._weights.get(name, 1) for name in engines], np.float64),
            group=results.group,
            engine=np.arange(len(lengths)).repeat(lengths),
            rank=np.arange(1, len(results.group) + 1) - (lengths.cumsum() - lengths).repeat(lengths),
            score=np.concatenate(scores),
            repeats=self._config.repeats,
        )
        votes.labels = results.labels
        if len(batch) > 1:
            votes.query = results.query
        keys: Any = results.docs
        table = _RunTable(votes, keys, lengths.tolist(), ())
        table.has_redirects, table.may_have_urls = results.has_redirects, self._has_urls
        return table


def _size(lists: _Lists) -> int:
    return sum(map(len, lists.scores))


def _numbered(query: Ints, ids: pl.Series) -> tuple[Ints, Ints]:
    """A number from 0 for each row's query and id, in the order of the queries; and one row of each number.

    Ids are told apart by hashes of 64 bits: two of 50,000 share one less than once in a billion times.
    """
    bits = int(query[-1]).bit_length() or 1
    hashes = query.view(np.uint64) << (64 - bits) | ids.hash().to_numpy() >> bits
    order = hashes.argsort()
    in_order = hashes[order]
    is_new = np.ones(len(hashes), bool)
    np.not_equal(in_order[1:], in_order[:-1], out=is_new[1:])
    numbers = np.empty(len(hashes), np.int64)
    numbers[order] = is_new.cumsum() - 1
    return numbers, order[is_new]


def _in_row_order(numbers: Ints, examples: Ints) -> tuple[Ints, Ints]:
    """Numbers anew, so that the examples rise: polars then reads their text in order, which is much faster."""
    is_example = np.zeros(len(numbers), bool)
    is_example[examples] = True
    return (is_example.cumsum() - 1)[examples][numbers], is_example.nonzero()[0]
