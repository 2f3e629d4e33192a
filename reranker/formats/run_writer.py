"""TREC run files, written with polars."""

import re
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import accumulate
from typing import IO

import numpy as np

from reranker.errors import InputError, needs_extra
from reranker.formats.pages import Query
from reranker.formats.run_order import unique_ids
from reranker.formats.run_part import RunPart
from reranker.prefetch import prefetch_map

with needs_extra("eval"):
    import polars as pl

_ROWS_PER_WRITE = 20_000


def write_run(file: IO[bytes], parts: Iterable[RunPart], tag: str) -> None:
    """Writes each query's documents, with scores that fall strictly, so that evaluators keep the order."""
    tag = "".join(tag.split()) or "reranker"
    file.writelines(prefetch_map(lambda batch: _lines(batch, tag), _batches(parts), lead=2))


def _batches(parts: Iterable[RunPart]) -> Iterator[list[RunPart]]:
    batch: list[RunPart] = []
    rows = 0
    for part in parts:
        if rows >= _ROWS_PER_WRITE or (batch and batch[-1].is_fused != part.is_fused):  # their precision differs
            yield batch
            batch, rows = [], 0
        batch.append(part)
        rows += len(part.rank)
    if batch:
        yield batch


def _lines(batch: list[RunPart], tag: str) -> bytes:
    queries = pl.Series([f"{_query_id(query)} Q0" for part in batch for query in part.queries])
    offsets = accumulate((len(part.queries) for part in batch), initial=0)
    columns = {
        "query": queries[np.concatenate([part.query + at for part, at in zip(batch, offsets, strict=False)])],
        "doc": pl.concat([_doc_ids(part.queries[0].key, part.docs) for part in batch], rechunk=True),
        "rank": np.concatenate([part.rank for part in batch]),
        "score": np.concatenate([part.written_scores() for part in batch]),
    }
    frame = pl.DataFrame(columns)
    lines = BytesIO()
    frame.write_csv(lines, separator=" ", line_terminator=f" {tag}\n", include_header=False, quote_style="never")
    return lines.getvalue()


def _query_id(query: Query) -> str:
    if query.id is None:
        raise InputError(f"a TREC run needs a query_id, and {query.text!r} has none: write to .jsonl or .csv")
    if re.search(r"\s|^#", query.id):
        raise InputError(f"a TREC run cannot hold the query id {query.id!r}: change it, or write .jsonl or .csv")
    return query.id


def _doc_ids(query: str, docs: Sequence[str]) -> pl.Series:
    """Ids with no white space and no repeats, which trec_eval refuses."""
    if isinstance(docs, pl.Series):  # These come from runs, whose ids are sound.
        return docs
    has_spaces = len("".join((".", *docs, ".")).split(maxsplit=1)) > 1
    if has_spaces:
        docs = [re.sub(r"\s", lambda space: "%" + space[0].encode().hex("%").upper(), doc) for doc in docs]
    return pl.Series(unique_ids(query, docs), dtype=pl.String)
