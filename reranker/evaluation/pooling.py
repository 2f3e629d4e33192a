"""The judging pool: the top of every list, each page once."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path

import numpy as np

from reranker.errors import InputError
from reranker.evaluation.judgments import Qrels, comparable
from reranker.formats.pages import Query
from reranker.formats.qrels import UngradedError, read_qrels
from reranker.fusion.lists import Table
from reranker.identity.urls import is_url, target

COLUMNS = ("query_id", "query", "doc_id", "url", "title", "snippet", "copies", "grade")
_LONGEST_SNIPPET = 2000


def pool(tables: Iterable[tuple[Query, Table]], judged: Qrels | None) -> Iterator[tuple[str, ...]]:
    """Rows to grade, with the cells of `COLUMNS`. Their order comes from a hash, so it hides who found each page.

    Args:
        tables: Each query's results, cut at the depth of the pool.
        judged: Pages that have a grade here, under any of their ids, are left out.
    """
    queries = []
    for query, table in tables:
        queries.append(query)
        rows = _rows(query, table, judged.of(query) if judged else {})
        yield from sorted(rows, key=lambda row: sha256(f"{row[0]} {row[2]}".encode()).digest())
    if judged:
        judged.check_queries(queries)


def _rows(query: Query, table: Table, grades: dict[str, int]) -> Iterator[tuple[str, ...]]:
    votes = table.votes
    ids = list(table.doc_ids(np.arange(len(table.keys))))
    labels = comparable(ids)
    names: list[dict[str, str]] = [{} for _ in range(votes.size)]  # each result's ids, by their comparable form
    for group, row in zip(votes.all_groups.tolist(), votes.all_rows.tolist(), strict=True):
        names[group][labels[row]] = ids[row]
    links: dict[str, str] = {}  # by the comparable form of an id
    for own, row in zip(names, votes.best_row.tolist(), strict=True):
        link = target(table.keys[row])
        for label, id_ in own.items():
            if links.setdefault(label, link) != link and not is_url(id_):
                raise InputError(f"{id_!r} is the id of two pages for query {query.key}: rename the id column")
        if grades.keys().isdisjoint(own):
            source = table.source(row)
            url = link if is_url(link) else ""
            snippet = source.get("snippet", "")[:_LONGEST_SNIPPET]
            copies = " | ".join(sorted(id_ for label, id_ in own.items() if label != labels[row]))
            yield query.key, query.text, ids[row], url, source.get("title", ""), snippet, copies, ""


def may_have_grades(path: Path) -> bool:
    """Whether writing over this file could lose someone's grades."""
    try:
        return any(read_qrels(path))
    except UngradedError:
        return False
    except InputError:  # a graded pool with a mistake in it, or in another encoding
        return b"grade" in path.read_bytes().replace(b"\0", b"").lower()
