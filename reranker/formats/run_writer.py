"""TREC run files, written with polars."""

import re
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from typing import IO

import numpy as np
from numpy.typing import NDArray

from reranker.errors import InputError, needs_extra
from reranker.formats.run_order import unique_ids
from reranker.prefetch import prefetch_map

with needs_extra("eval"):
    import polars as pl

Scores = NDArray[np.floating]
_Part = list[tuple[str, pl.Series, Scores]]
_ROWS_PER_WRITE = 50_000


def write_run(file: IO[bytes], queries: Iterable[tuple[str, Sequence[str], Scores]], tag: str) -> None:
    """Writes each query's documents and scores. The scores must fall strictly, or evaluators change the order."""
    tag = "".join(tag.split()) or "reranker"
    file.writelines(prefetch_map(lambda part: _lines(part, tag), _parts(queries), lead=1))


def _parts(queries: Iterable[tuple[str, Sequence[str], Scores]]) -> Iterator[_Part]:
    held: _Part = []
    rows = 0
    for query, docs, scores in queries:
        if re.search(r"\s|^#", query):
            raise InputError(f"a TREC run cannot hold the query id {query!r}: change it, or write .jsonl or .csv")
        if held and held[-1][2].dtype != scores.dtype:  # single precision would gain meaningless digits
            yield held
            held, rows = [], 0
        held.append((query, _doc_ids(query, docs), scores))
        rows += len(scores)
        if rows >= _ROWS_PER_WRITE:
            yield held
            held, rows = [], 0
    if rows:
        yield held


def _lines(held: _Part, tag: str) -> bytes:
    queries, docs, scores = zip(*held, strict=True)
    lengths = list(map(len, scores))
    columns = {
        "query": pl.Series(queries).gather(np.arange(len(held)).repeat(lengths)),
        "doc": pl.concat(docs, rechunk=True),
        "rank": np.concatenate([np.arange(1, length + 1) for length in lengths]),
        "score": np.concatenate(scores),
    }
    frame = pl.DataFrame(columns).select("query", pl.lit("Q0"), "doc", "rank", "score", tag=pl.lit(tag))
    lines = BytesIO()
    frame.write_csv(lines, separator=" ", include_header=False, quote_style="never")
    return lines.getvalue()


def _doc_ids(query: str, docs: Sequence[str]) -> pl.Series:
    """Ids with no white space and no repeats, which trec_eval refuses."""
    if isinstance(docs, pl.Series):  # These come from runs, whose ids are sound.
        return docs
    has_spaces = len("".join((".", *docs, ".")).split(maxsplit=1)) > 1
    if has_spaces:
        docs = [re.sub(r"\s", lambda space: "%" + space[0].encode().hex("%").upper(), doc) for doc in docs]
    return pl.Series(unique_ids(query, docs), dtype=pl.String)
