"""Fused lists, written as a TREC run, JSON Lines or CSV."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from reranker.formats.pages import Query
from reranker.formats.records import Record, spreadsheet
from reranker.formats.run_part import RunPart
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
    if is_trec(path):
        write_trec(path, (RunPart.of([query], ranking, size) for query, ranking in rankings), tag)
        return
    with replacing(path) as file:
        if path and ending(path) == ".jsonl":
            encoder = msgspec.json.Encoder()
            for query, ranking in rankings:
                file.write(encoder.encode_lines(_rows(query, ranking, size)))
            return
        with spreadsheet(file) as write:
            write(_COLUMNS)
            for query, ranking in rankings:
                for row in _rows(query, ranking, size):
                    row["ranks"], row["links"] = msgspec.json.encode(row["ranks"]).decode(), " ".join(row["links"])
                    write(map(row.get, _COLUMNS))


def is_trec(path: Path | None) -> bool:
    return path is None or ending(path) not in (".jsonl", ".csv")


def write_trec(path: Path | None, parts: Iterable[RunPart], tag: str) -> None:
    from reranker.formats.run_writer import write_run

    with replacing(path) as file:
        write_run(file, parts, tag)


def _rows(query: Query, ranking: Ranking, size: int | None) -> Iterator[Record]:
    about = ({} if query.id is None else {"query_id": query.id}) | {"query": query.text or query.id or ""}
    for rank, (hit, best) in enumerate(zip(ranking[:size], ranking.rows(size).tolist(), strict=True), 1):
        source = ranking.table.source(best)
        row = {**about, "rank": rank, "url": hit.url, "score": hit.score, "ranks": hit.ranks, "links": hit.links}
        yield row | {name: source[name] for name in ("id", "title") if name in source}
