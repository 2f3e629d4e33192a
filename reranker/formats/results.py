"""Result files of any format, read into each engine's pages."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any

from reranker.errors import InputError
from reranker.formats.pages import Draft, Page, same_query
from reranker.formats.records import Located, Record, table, text_of, unguarded
from reranker.formats.replies import EMPTY_PAGE, ONE_QUERY_NAMES, ROW_NAMES, WHOLE_PAGE, json_rows, xml_rows
from reranker.formats.text import ending, head

HIGHEST_RANK = 10**9
_RUN_LINE = re.compile(r"[^\s,;]+\s+(?:[Qq]0\s+\S|0\s+\S+\s+\d+\s+[-+.\d])")
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_NO_URL = {"N/A", "n/a", "#N/A"}
log = logging.getLogger("reranker")


@dataclass(frozen=True)
class Reading:
    """How to read result files."""

    columns: Sequence[str] = ()
    engine: str | None = None  # for rows that name none
    query: str | None = None  # likewise
    topics: Mapping[str, str] = field(default_factory=dict)  # the text of query ids
    skip_bad_rows: bool = False

    def on_bad(self, problem: str) -> None:
        if not self.skip_bad_rows:
            raise InputError(f"{problem}, or pass --skip-bad-rows")
        log.warning("skipped %s", problem.partition("; ")[0])


def is_run(path: Path) -> bool:
    lines = head(path, 5)
    if not lines or lines[0][0] in "{[<" or ROW_NAMES.known(re.split(r"[,;\t|]", lines[0])) > 1:
        return False
    looks = (_RUN_LINE.match(line) or (ending(path) in (".run", ".trec") and " " in line) for line in lines)
    return any(looks) and (ending(path) not in (".csv", ".tsv") or "Q0" in lines[-1].split())


def read_pages(path: Path, name: str, reading: Reading) -> dict[str, list[Page]]:
    """The pages of each engine in a file. `name` is the engine of rows that name none."""
    return pages_of(_records(path, reading), path, name, reading)


def pages_of(rows: Iterator[Located], path: object, name: str, reading: Reading) -> dict[str, list[Page]]:
    """The same for rows from anywhere. `path` is what a message calls their source."""
    drafts: dict[tuple[str, str, str], Draft] = {}
    before = None
    for where, row in rows:
        if (about := (row.pop("engine", None), row.pop("query_id", None), row.pop("query", None))) != before:
            before, (engine, query_id, query) = about, map(text_of, about)
            query = query or reading.topics.get(query_id) or reading.query or ""
            place = engine or name, query_id, same_query(query)
        is_empty_page, is_reply = row.pop(EMPTY_PAGE, False), row.pop(WHOLE_PAGE, False)
        try:
            if not (query or query_id or is_reply):
                raise ValueError("it has no query; fill it in")
            if not is_empty_page:
                clean(row)
        except ValueError as error:
            reading.on_bad(f"{path}, {where}: {error}")
            continue
        draft = drafts.get(place) or drafts.setdefault(place, Draft(query, query_id or None))
        if not is_empty_page:
            draft.add(row, where)
    if not drafts:
        raise InputError(f"{path} has no results: check the file")
    engines = dict.fromkeys(engine for engine, _, _ in drafts)
    spellings: dict[str, str] = {}
    for engine in engines:
        if (other := spellings.setdefault(same_query(engine), engine)) != engine:
            raise InputError(f"{path} has the engines {other!r} and {engine!r}: spell them alike, or rename one")
    from_zero = {engine for (engine, _, _), draft in drafts.items() if 0 in draft.ranks()}
    pages: dict[str, list[Page]] = {engine: [] for engine in engines}
    for place in list(drafts):
        draft = drafts.pop(place)
        for where in draft.unranked if draft.is_ranked else ():
            reading.on_bad(f"{path}, {where}: it has no rank, while others of its query do; fill it in")
        pages[place[0]].append(draft.page(shift=place[0] in from_zero))
    if tied := next((page for own in pages.values() for page in own if len(set(page.rank)) < len(page.rank)), None):
        query = tied.query or tied.query_id or ""
        log.warning("%s gives one rank to several results of %r: check for pages that each start at 1", path, query)
    return pages


def clean(row: Record) -> Record:
    """Gives a row's standard fields their types. Raises ValueError, with the mend."""
    if "url" not in row:
        if "id" not in row:
            raise ValueError("it has no url or id; add one")
        row["url"] = row["id"]
    if isinstance(row["url"], dict | list):
        raise ValueError("its url is not text; mend it")
    row["url"] = "" if (url := text_of(row["url"])) in _NO_URL else url
    for name in ("id", "title", "snippet"):
        if (value := row.get(name)) is not None:
            row[name] = text_of(value) or None if name == "id" else str(value)
    rank = row.get("rank")
    row["rank"] = int(rank) if type(rank) is str and rank.isdecimal() and len(rank) < 9 else _rank(rank)
    if "score" in row:
        row["score"] = _number("score", row["score"], ambiguous=",")
    return row


def _rank(value: Any) -> int | None:
    rank = _number("rank", value, ambiguous=".,")
    if rank is not None and not (rank.is_integer() and 0 <= rank <= HIGHEST_RANK):
        raise ValueError(f"the rank {value!r} is not a whole number from 1 to {HIGHEST_RANK:,}; mend it")
    return None if rank is None else int(rank)


def _number(what: str, value: Any, ambiguous: str) -> float | None:
    if not (text := text_of(value)):
        return None
    if isinstance(value, str) and _AMBIGUOUS.fullmatch(text) and text[-4] in ambiguous:
        raise ValueError(f"the {what} {text!r} may have a decimal mark or a thousands mark; write it plainly")
    try:
        if isfinite(number := float(text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise ValueError(f"the {what} {text[:40]!r} is not a number; mend it")


def _records(path: Path, reading: Reading) -> Iterator[Located]:
    first = "".join(head(path, 1))[:1]
    if ending(path) in (".json", ".jsonl", ".ndjson") or (first in ("{", "[") and ending(path) not in (".csv", ".tsv")):
        return json_rows(path, reading.on_bad)
    if first == "<":
        return xml_rows(path)
    rows = table(path, ONE_QUERY_NAMES if reading.query else ROW_NAMES, reading.columns, reading.on_bad)
    if "ranks" in "".join(head(path, 1)):  # a fused list that we wrote
        return ((where, {name: unguarded(cell) for name, cell in row.items()}) for where, row in rows)
    return rows
