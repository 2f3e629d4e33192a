"""From each engine's list to one table of votes: the step that decides which results are the same."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, count
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from reranker.errors import InputError, unknown
from reranker.fusion.votes import Ints, Votes
from reranker.identity.rules import Identity
from reranker.identity.urls import absolute, targets

HEAVIEST = 1e12


@dataclass(slots=True)
class RankedList:
    """One engine's answer to one query, best first. The columns run parallel."""

    keys: Sequence[str]  # empty for a result that has none
    ranks: Sequence[int] | None = None  # by default 1, 2, 3, ...
    scores: Sequence[float | None] | None = None
    ids: Sequence[str | None] | None = None  # what a TREC run calls the results, if not by their keys
    source: Callable[[int], dict[str, Any]] | None = None  # a result's fields, by position
    private: bool = False  # its keys mean nothing to other engines, so they never merge
    labels: Sequence[str] | None = None  # what makes its results the same as others, if not their keys

    def doc_ids(self, engine: str) -> Sequence[str]:
        """A result's own id, else its key as shown, else where it was found."""
        shown = targets(self.keys)
        if not self.ids and all(shown):
            return shown
        pairs = zip(self.ids or [None] * len(shown), shown, strict=True)
        return [id_ or key or f"{engine}:{place}" for place, (id_, key) in enumerate(pairs, 1)]

    def head(self, length: int) -> "RankedList":
        if length >= len(self.keys):
            return self
        return RankedList(
            keys=self.keys[:length],
            ranks=self.ranks and self.ranks[:length],
            scores=self.scores and self.scores[:length],
            ids=self.ids and self.ids[:length],
            source=self.source,
            private=self.private,
            labels=self.labels and self.labels[:length],
        )

    def at(self, rows: Sequence[int]) -> "RankedList":
        """A list of just these rows, ranked in that order."""
        source, scores, labels = self.source, self.scores, self.labels
        return RankedList(
            keys=[self.keys[row] for row in rows],
            scores=scores and [scores[row] for row in rows],
            source=source and (lambda position: source(rows[position])),
            private=self.private,
            labels=labels and [labels[row] for row in rows],
        )

    def place(self, base_url: str | None, private: bool) -> None:
        """Says where the keys hold: relative to a base, or in this engine alone."""
        self.private = private
        if base_url:
            self.keys = [key and absolute(base_url, key) for key in self.keys]


class Table:
    """One query's lists, laid end to end in the order of the engines' names, and the votes that they cast."""

    may_have_urls = True

    def __init__(self, votes: Votes, keys: Sequence[str], lengths: Iterable[int], lists: Sequence[RankedList]) -> None:
        self.votes, self.keys, self.lists = votes, keys, lists
        self._offsets = [0, *accumulate(lengths)]

    def locate(self, row: int) -> tuple[str, int]:
        """The engine that a row came from, and its position in that engine's list."""
        engine = bisect_right(self._offsets, row) - 1
        return self.votes.engines[engine], row - self._offsets[engine]

    def source(self, row: int) -> dict[str, Any]:
        return self.source_at(*self.locate(row))

    def source_at(self, engine: str, position: int) -> dict[str, Any]:
        read = self.lists[bisect_left(self.votes.engines, engine)].source if self.lists else None
        return read(position) if read else {}

    def doc_ids(self, rows: Ints) -> Sequence[str]:
        ids = [id_ for name, part in zip(self.votes.engines, self.lists, strict=True) for id_ in part.doc_ids(name)]
        return [ids[row] for row in rows.tolist()]


def merge(
    lists: Mapping[str, RankedList], identity: Identity, weights: Mapping[str, float], repeats: bool = False
) -> Table:
    """Tabulates the lists of all engines but those of weight 0. With `repeats`, an engine's every copy votes."""
    engines = sorted(name for name in lists if weights.get(name, 1))
    parts = [lists[name] for name in engines]
    lengths = [len(part.keys) for part in parts]
    keys: list[str] = []
    for part in parts:
        keys += part.keys
    labels = identify(parts, keys, identity)
    engine = np.arange(len(engines)).repeat(lengths)
    if any(part.ranks for part in parts):
        ranks = chain.from_iterable(part.ranks or range(1, len(part.keys) + 1) for part in parts)
        rank = np.fromiter(ranks, np.int64, len(keys))
    else:
        rank = np.arange(1, len(keys) + 1) - engine.searchsorted(np.arange(len(engines))).repeat(lengths)
    score = np.array(_column(parts, "scores"), np.float64) if any(part.scores for part in parts) else None
    weight = np.array([weights.get(name, 1) for name in engines], np.float64)
    group, distinct = _number(labels, keys)
    table = Table(Votes(engines, weight, group, engine, rank, score, repeats, distinct), keys, lengths, parts)
    table.may_have_urls = labels is not keys
    return table


def identify(parts: Sequence[RankedList], keys: Sequence[str], identity: Identity) -> Sequence[str]:
    """The label of each row of the lists, whose keys are `keys`. Equal labels merge; an empty one stands alone."""
    if any(part.labels for part in parts):
        return _column(parts, "labels")
    if identity.only_urls:
        labels = identity.labels(keys)
    else:
        labels = identity.labels(keys, _column(parts, "ids"), _texts(parts, identity.content))
    if any(part.private for part in parts):
        alone = (part.private for part in parts for _ in part.keys)
        labels = ["" if private else label for private, label in zip(alone, labels, strict=True)]
    return labels


def check_weights(weights: Mapping[str, Any], engines: Iterable[str]) -> None:
    if not isinstance(weights, Mapping):
        raise InputError("weights must be a dict from an engine's name to its weight")
    engines = set(engines)
    for name, weight in weights.items():
        if name not in engines:
            raise unknown("engine in the weights", name, sorted(engines))
        is_number = isinstance(weight, Real) and not isinstance(weight, bool)
        if not (is_number and 0 <= weight <= HEAVIEST and isfinite(weight)):
            raise InputError(f"the weight of {name!r} is {weight!r}: use a number from 0 to {HEAVIEST:g}")


def field_values(source: Any, path: str) -> list[Any]:
    """The values at a dotted path, through objects, arrays and names that have dots in them."""
    if isinstance(source, list):
        return [value for item in source for value in field_values(item, path)]
    if not path:
        return [] if source is None else [source]
    if not isinstance(source, dict):
        return []
    inner = ((name, value) for name, value in source.items() if f"{path}.".startswith(f"{name}."))
    return [found for name, value in inner for found in field_values(value, path[len(name) + 1 :])]


def _number(labels: Sequence[str], keys: Sequence[str]) -> tuple[Ints, list[str]]:
    """Each row's result, and each result's label. A row with an empty label is a result of its own."""
    first: dict[str, int] = {}
    rows = np.fromiter(map(first.setdefault, labels, count()), np.int64, len(labels))
    if "" in first:
        return _number([label or f"{keys[row]}\0{row:012}" for row, label in enumerate(labels)], keys)
    return (rows == np.arange(len(rows))).cumsum()[rows] - 1, list(first)


def _column(parts: Sequence[RankedList], name: str) -> list[Any]:
    return list(chain.from_iterable(getattr(part, name) or [None] * len(part.keys) for part in parts))


def _texts(parts: Sequence[RankedList], fields: Sequence[str]) -> list[str]:
    if not fields:
        return []
    sources = (part.source(at) if part.source else {} for part in parts for at in range(len(part.keys)))
    return [" ".join(str(value) for name in fields for value in field_values(source, name)) for source in sources]
