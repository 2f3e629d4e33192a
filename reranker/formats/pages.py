"""A result page: what one engine returned for one query. Files are read into it, and indices store it."""

import unicodedata
from collections.abc import Iterable, Iterator
from hashlib import sha256
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from reranker.formats.checks import check_links
from reranker.formats.records import Record, text_of
from reranker.fusion.lists import RankedList, field_values

LONGEST_QUERY = 8_000  # characters
_RANK, _SCORE = itemgetter(1), itemgetter(2)
_RUN_ORDER = itemgetter(2, 0)  # by score, then by id, as trec_eval


def same_query(text: str) -> str:
    """The form in which queries are compared: letter case and spacing aside."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def page_id(query: str) -> str:
    return sha256(same_query(query).encode()).hexdigest()[:32]


class Query(NamedTuple):
    id: str | None
    text: str

    @property
    def key(self) -> str:
        """What judgments call it."""
        return self.id or same_query(self.text)


class Page(msgspec.Struct, omit_defaults=True, gc=False):
    """Results in rank order, column by column, so that a search can decode the keys and skip the rest."""

    query: str
    query_id: str | None = None
    url: list[str] = []
    rank: list[int] = []
    score: list[float | None] = []
    id: list[str | None] = []
    title: list[str | None] = []
    snippet: list[str | None] = []
    other: list[Record] = []

    @staticmethod
    def of(query: str, query_id: str | None, rows: Iterable[Record]) -> "Page":
        """The page that some clean rows make. Warns of links that hide their target."""
        draft = Draft(query, query_id)
        for row in rows:
            draft.add(row)
        page = draft.page()
        check_links(f"the page for {query or query_id!r}", page.url)
        return page

    def row(self, position: int) -> Record:
        row: dict[str, Any] = {"query": self.query} | ({} if self.query_id is None else {"query_id": self.query_id})
        for name in ("rank", "url", "id", "score", "title", "snippet"):
            column = getattr(self, name)
            if column and column[position] is not None:
                row[name] = column[position]
        return row | self.other[position] if self.other else row

    def columns(self) -> set[str]:
        return {name for name in ("url", "id", "title", "snippet") if any(getattr(self, name))}.union(*self.other)

    def ranked(self, depth: int | None = None, key: str = "url") -> RankedList:
        keys = self.url[:depth]
        if key != "url":
            keys = [text_of(next(iter(field_values(self.row(at), key)), None)) for at in range(len(keys))]
        return RankedList(
            keys, ranks=self.rank[:depth], scores=self.score[:depth], ids=self.id[:depth], source=self.row
        )


class Draft:
    """A page whose rows are still arriving, in any order. Tuples hold them in less room than dicts."""

    __slots__ = ("_query", "_query_id", "is_in_order", "rows", "unranked")

    def __init__(self, query: str, query_id: str | None, is_in_order: bool = True) -> None:
        self._query, self._query_id = query, query_id
        self.is_in_order = is_in_order  # its source is a ranked list, and not a table whose rows may be in any order
        self.rows: list[tuple[Any, ...]] = []  # url, rank, score, id, title, snippet, other fields
        self.unranked: list[str] = []  # where the rows that have no rank stand

    def add(self, row: Record, where: str = "") -> None:
        """Takes the standard fields out of `row`."""
        take = row.pop
        rank = take("rank")
        if rank is None:
            self.unranked.append(where)
        known = take("url", ""), rank, take("score", None), take("id", None), take("title", None), take("snippet", None)
        self.rows.append((*known, dict(row) if row else None))

    @property
    def is_ranked(self) -> bool:
        return len(self.unranked) < len(self.rows)

    def ranks(self) -> Iterator[int | None]:
        return map(_RANK, self.rows)

    def scores(self) -> list[float | None]:
        return list(map(_SCORE, self.rows))

    def page(self, shift: int = 0) -> Page:
        """The rows in order. If any has a rank, those without one are left out, and `shift` is added to each."""
        rows = self._in_order()
        if not rows:
            return Page(self._query, self._query_id)
        url, rank, *optional, other = map(list, zip(*rows, strict=True))
        rank = [own + shift for own in rank] if self.is_ranked else list(range(1, len(rows) + 1))
        score, id_, title, snippet = (column if column.count(None) < len(rows) else [] for column in optional)
        other = [fields or {} for fields in other] if any(other) else []
        return Page(
            self._query, self._query_id, url, rank, score=score, id=id_, title=title, snippet=snippet, other=other
        )

    def _in_order(self) -> list[tuple[Any, ...]]:
        if self.is_ranked:
            return sorted((row for row in self.rows if _RANK(row) is not None), key=_RANK)
        if self.is_in_order or None in self.scores():
            return self.rows
        has_only_ids = all(url == id_ for url, _, _, id_, *_ in self.rows)
        return sorted(self.rows, key=_RUN_ORDER if has_only_ids else _SCORE, reverse=True)
