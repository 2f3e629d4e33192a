"""Votes from whole runs, with no Python string for each line. They equal those of `fusion.lists.merge`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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

    engines: list[str]
    docs: list[pl.Series]
    scores: list[Floats]


class _RunVotes(Votes):
    labels: pl.Series
    label_of_row: Ints

    def keys_of(self, results: Ints) -> list[str]:
        keys: list[str] = self.labels[self.label_of_row[self.best_row[results]]].to_list()
        return keys


class _RunTable(Table):
    keys: Any  # a polars Series
    has_redirects = False

    def doc_ids(self, rows: Ints) -> Sequence[str]:
        ids: Any = self.keys[rows]
        return targets(ids.to_list()) if self.has_redirects else ids


class RunTables:
    """Tabulates runs under a config, where `identity` has no rules but those for URLs. `runs` is sorted by name."""

    def __init__(self, runs: Mapping[str, Run], config: Config, identity: Identity) -> None:
        self._runs, self._config, self._identity = runs, config, identity
        self._weights = config.all_weights()
        self._has_urls = identity.compare != "exact" and any(run.has_urls for run in runs.values())

    def of(self, queries: Sequence[str]) -> Iterator[Table]:
        """Each query's table."""
        return chain.from_iterable(prefetch_map(self._tables, self._batches(queries), lead=2, threads=2))

    def _batches(self, queries: Sequence[str]) -> Iterator[list[_Lists]]:
        batch, rows = [], 0
        for query in queries:
            engines = [name for name, run in self._runs.items() if query in run.spans]
            ranked = [self._runs[name].ranked(query, self._config.depth_of(name)) for name in engines]
            batch.append(_Lists(engines, [docs for docs, _ in ranked], [scores for _, scores in ranked]))
            rows += sum(len(scores) for _, scores in ranked)
            if rows >= _ROWS_PER_BATCH:
                yield batch
                batch, rows = [], 0
        if batch:
            yield batch

    def _tables(self, batch: list[_Lists]) -> list[Table]:
        docs = pl.concat([docs for lists in batch for docs in lists.docs], rechunk=True)
        labels, label_of_row, has_redirects = docs, np.arange(len(docs)), False
        if self._has_urls:
            label_of_row, examples = _distinct(docs)
            labels, has_redirects = label_column(docs[examples], self._identity)
        hashes = labels.hash().to_numpy()[label_of_row]
        tables: list[Table] = []
        start = 0
        for lists in batch:
            lengths = list(map(len, lists.scores))
            rows = slice(start, start + sum(lengths))
            votes = _RunVotes(
                lists.engines,
                weights=np.array([self._weights.get(name, 1) for name in lists.engines], np.float64),
                group=_numbered(hashes[rows])[0],
                engine=np.arange(len(lengths)).repeat(lengths),
                rank=np.concatenate([np.arange(1, length + 1) for length in lengths]),
                score=np.concatenate(lists.scores),
                repeats=self._config.repeats,
            )
            votes.labels, votes.label_of_row = labels, label_of_row[rows]
            keys: Any = docs.slice(start, sum(lengths))
            table = _RunTable(votes, keys, lengths, ())
            table.has_redirects = has_redirects
            tables.append(table)
            start = rows.stop
        return tables


def _distinct(docs: pl.Series) -> tuple[Ints, Ints]:
    """As `_numbered`, with the rows in order: polars then reads their text in order, which is much faster."""
    numbers, rows = _numbered(docs.hash().to_numpy())
    is_example = np.zeros(len(docs), bool)
    is_example[rows] = True
    return (is_example.cumsum() - 1)[rows][numbers], is_example.nonzero()[0]


def _numbered(hashes: NDArray[np.uint64]) -> tuple[Ints, Ints]:
    """A number from 0 for each row's id, and one row of each number.

    The hashes have 64 bits: two of 50,000 ids share one less than once in ten billion times.
    """
    order = hashes.argsort()
    in_order = hashes[order]
    is_new = np.ones(len(hashes), bool)
    np.not_equal(in_order[1:], in_order[:-1], out=is_new[1:])
    numbers = np.empty(len(hashes), np.int64)
    numbers[order] = is_new.cumsum() - 1
    return numbers, order[is_new]
