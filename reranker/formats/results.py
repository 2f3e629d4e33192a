"""Result files of any format, read into each engine's pages."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, pairwise
from math import isfinite, nan
from pathlib import Path
from typing import Any

from reranker.errors import InputError, some
from reranker.formats.checks import check_ids, check_links, warn_scores_against_ranks
from reranker.formats.fedweb import xml_rows
from reranker.formats.names import Located, Names, Record
from reranker.formats.pages import Draft, Page, same_query
from reranker.formats.records import table, text_of, unguarded
from reranker.formats.replies import EMPTY_PAGE, ONE_QUERY_NAMES, ROW_NAMES, WHOLE_PAGE, json_rows
from reranker.formats.text import head, is_json

HIGHEST_RANK = 10**9
_Place = tuple[str, str, str]  # engine, query id, and the query as it is compared
_TOTAL = re.compile(r"(?:grand |sub ?-?)?totals?:?", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_NESTED = (dict, list)
_NO_URL = {"N/A", "n/a", "#N/A"}
log = logging.getLogger("reranker")


class _Doubt(Enum):
    """Why a table's scores may not give the order that its author meant."""

    AGAINST_RANKS = auto()
    RISING = auto()
    SOME_MISSING = auto()


@dataclass(frozen=True)
class Reading:
    """How to read result files.

    Args:
        columns: names for the leading columns of tables that have no header.
        engine: the engine of rows that name none.
        query: the query of rows that name none.
        topics: the text of each query id.
        skip_bad_rows: whether a bad row is reported and left out, or is an error.
    """

    columns: Sequence[str] = ()
    engine: str | None = None
    query: str | None = None
    topics: Mapping[str, str] = field(default_factory=dict)
    skip_bad_rows: bool = False

    @property
    def names(self) -> Names:
        return ONE_QUERY_NAMES if self.query else ROW_NAMES

    def on_bad(self, problem: str) -> None:
        if not self.skip_bad_rows:
            raise InputError(f"{problem}, or pass `skip_bad_rows`")
        log.warning("skipped %s", problem.partition("; ")[0])


def read_pages(path: Path, name: str, reading: Reading) -> dict[str, list[Page]]:
    """The pages of each engine in a file. `name` is the engine of rows that name none."""
    return pages_of(_records(path, reading), path, name, reading)


def pages_of(rows: Iterator[Located], source: object, name: str, reading: Reading) -> dict[str, list[Page]]:
    """The same for rows from anywhere. `source` is what a message calls that place."""
    drafts = _drafts(rows, source, name, reading)
    if not drafts:
        raise InputError(f"{source} has no results: check it")
    pages: dict[str, list[Page]] = {engine: [] for engine, _, _ in drafts}
    _check_spellings(source, pages)
    from_zero = {engine for (engine, _, _), draft in drafts.items() if 0 in draft.ranks()}
    doubts: dict[_Doubt | None, list[str]] = {doubt: [] for doubt in (*_Doubt, None)}
    for place in list(drafts):
        engine, query_id, query = place
        draft = drafts.pop(place)  # frees its rows as we go
        if draft.is_ranked:
            for where in draft.unranked:
                reading.on_bad(f"{source}, {where}: it has no rank, while others of its query do; fill it in")
        page = draft.page(shift=engine in from_zero)
        pages[engine].append(page)
        if not draft.is_in_order and len(set(page.score)) > 1:
            doubts[_doubt(draft, page)].append(query_id or query)
    warn_scores_against_ranks(source, doubts[_Doubt.AGAINST_RANKS], used="ranks")
    if doubts[_Doubt.RISING] and not doubts[None]:
        log.warning("the scores in %s rise from row to row, and the highest ranks first: negate distances", source)
    if doubts[_Doubt.SOME_MISSING]:
        message = "%s has no ranks, and lacks some scores (query %s): those queries rank in the order of their rows"
        log.warning(message, source, some(doubts[_Doubt.SOME_MISSING], 3))
    _check_pages(source, [page for own in pages.values() for page in own])
    return pages


def _drafts(rows: Iterator[Located], source: object, name: str, reading: Reading) -> dict[_Place, Draft]:
    drafts: dict[_Place, Draft] = {}
    before = None
    for where, row in rows:
        about = row.pop("engine", None), row.pop("query_id", None), row.pop("query", None)
        if about != before:
            before = about
            engine, query_id, query = map(text_of, about)
            query = query or reading.topics.get(query_id) or reading.query or ""
            place = engine or name, query_id, same_query(query)
        is_empty_page, is_reply = row.pop(EMPTY_PAGE, False), row.pop(WHOLE_PAGE, False)
        try:
            if not (query or query_id or is_reply):
                raise ValueError("it has no query; fill it in")
            if not is_empty_page:
                clean(row)
        except ValueError as error:
            reading.on_bad(f"{source}, {where}: {error}")
            continue
        if not is_reply and not row["url"] and any(_TOTAL.fullmatch(text_of(cell)) for cell in about):
            log.warning("%s, %s: a 'Total' row with no URL is not a result, and is left out", source, where)
            continue
        if place not in drafts:
            drafts[place] = Draft(query, query_id or None, is_in_order=is_reply)
        if not is_empty_page:
            drafts[place].add(row, where)
    return drafts


def _check_spellings(source: object, engines: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for engine in engines:
        other = spellings.setdefault(same_query(engine), engine)
        if other != engine:
            raise InputError(f"{source} has the engines {other!r} and {engine!r}: spell them alike, or rename one")


def _doubt(draft: Draft, page: Page) -> _Doubt | None:
    scores: list[Any] = draft.scores()
    if None in scores:
        return None if draft.is_ranked else _Doubt.SOME_MISSING
    if not draft.is_ranked:
        return _Doubt.RISING if scores == sorted(scores) else None
    in_rank_order: list[Any] = page.score
    pairs = pairwise(zip(page.rank, in_rank_order, strict=True))
    if any(rank < next_rank and score < next_score for (rank, score), (next_rank, next_score) in pairs):
        return _Doubt.AGAINST_RANKS
    return None


def _check_pages(source: object, pages: list[Page]) -> None:
    tied = [page.query or page.query_id for page in pages if len(set(page.rank)) < len(page.rank)]
    if tied:
        log.warning("%s gives one rank to several results of %r: check for pages that each start at 1", source, tied[0])
    bare = [page.query or page.query_id for page in pages if page.url and not any(page.url) and not any(page.id)]
    if bare:
        log.warning("%s has no URL for any result of %r: remove those rows if they are not results", source, bare[0])
    check_links(source, chain.from_iterable(page.url for page in pages))
    check_ids(source, chain.from_iterable(filter(None, page.id) if page.id else page.url for page in pages))


def clean(row: Record) -> Record:
    """Gives a row's standard fields their types. Raises ValueError, with the fix."""
    if "url" not in row:
        if "id" not in row:
            raise ValueError("it has no url or id; add one")
        row["url"] = row["id"]
    if isinstance(row["url"], _NESTED):
        raise ValueError("its url is not text; fix it")
    url = text_of(row["url"])
    row["url"] = "" if url in _NO_URL else url
    if "id" in row:
        row["id"] = text_of(row["id"]) or None
    for name in ("title", "snippet"):
        if row.get(name) is not None:
            row[name] = str(row[name])
    rank = row.get("rank")
    row["rank"] = int(rank) if type(rank) is str and rank.isdecimal() and len(rank) < 9 else _rank(rank)
    if "score" in row:
        row["score"] = _number("score", row["score"], ambiguous=",")
    return row


def _rank(value: Any) -> int | None:
    rank = _number("rank", value, ambiguous=".,")
    if rank is not None and not (rank.is_integer() and 0 <= rank <= HIGHEST_RANK):
        raise ValueError(f"the rank {value!r} is not a whole number from 1 to {HIGHEST_RANK:,}; fix it")
    return None if rank is None else int(rank)


def _number(what: str, value: Any, ambiguous: str) -> float | None:
    text = text_of(value)
    if not text:
        return None
    if isinstance(value, str) and _AMBIGUOUS.fullmatch(text) and text[-4] in ambiguous:
        raise ValueError(f"the {what} {text!r} may have a decimal mark or a thousands mark; write it plainly")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = nan
    if not isfinite(number):
        raise ValueError(f"the {what} {text[:40]!r} is not a number; fix it")
    return number


def _records(path: Path, reading: Reading) -> Iterator[Located]:
    if is_json(path):
        return json_rows(path, reading.on_bad)
    first_line = "".join(head(path, 1))
    if first_line[:1] == "<":
        return xml_rows(path)
    rows = table(path, reading.names, reading.columns, reading.on_bad)
    if "ranks" in first_line:  # a fused list that we wrote
        return ((where, {name: unguarded(cell) for name, cell in row.items()}) for where, row in rows)
    return rows
