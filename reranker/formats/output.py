"""Fused lists, written as a TREC run, JSON Lines or CSV."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from reranker.errors import InputError
from reranker.formats.pages import Query
from reranker.formats.records import Record, spreadsheet
from reranker.formats.run_order import falling, with_marked_ties
from reranker.formats.text import ending, replacing
from reranker.fusion.ranking import Ranking

_COLUMNS = ("query_id", "query", "rank", "url", "score", "ranks", "id", "title", "links")


def write_rankings(
    path: Path | None, rankings: Iterable[tuple[Query, Ranking]], tag: str, size: int | None = None
) -> None:
    """Writes fused lists.

    Args:
        path: its ending chooses the format. With no path, a TREC run goes to standard output.
        rankings: each query and its fused list.
        tag: the last column of a TREC run.
        size: how many results of each query to keep. The default is all.
    """
    kind = ending(path) if path else ""
    with replacing(path) as file:
        if kind == ".jsonl":
            encoder = msgspec.json.Encoder()
            for query, ranking in rankings:
                file.write(encoder.encode_lines(_rows(query, ranking, size)))
        elif kind == ".csv":
            with spreadsheet(file) as write:
                write(_COLUMNS)
                for query, ranking in rankings:
                    for row in _rows(query, ranking, size):
                        row["ranks"], row["links"] = msgspec.json.encode(row["ranks"]).decode(), " ".join(row["links"])
                        write(map(row.get, _COLUMNS))
        else:
            from reranker.formats.run_writer import write_run

            queries = ((_id(query), ranking.doc_ids(size), _scores(ranking, size)) for query, ranking in rankings)
            write_run(file, queries, tag)


def _scores(ranking: Ranking, size: int | None) -> NDArray[np.floating]:
    """One engine's scores may be fused later, so they keep their digits and their ties."""
    scores = ranking.scores(size)
    return with_marked_ties(scores) if len(ranking.table.votes.engines) == 1 else falling(scores)


def _id(query: Query) -> str:
    if query.id is None:
        raise InputError(f"a TREC run needs a query_id, and {query.text!r} has none: write to .jsonl or .csv")
    return query.id


def _rows(query: Query, ranking: Ranking, size: int | None) -> Iterator[Record]:
    about = ({} if query.id is None else {"query_id": query.id}) | {"query": query.text or query.id or ""}
    for rank, (hit, best) in enumerate(zip(ranking[:size], ranking.rows(size).tolist(), strict=True), 1):
        source = ranking.table.source(best)
        row = {**about, "rank": rank, "url": hit.url, "score": hit.score, "ranks": hit.ranks, "links": hit.links}
        yield row | {name: source[name] for name in ("id", "title") if name in source}
