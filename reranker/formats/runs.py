"""TREC run files, read and written with polars."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from reranker.errors import InputError, needs_extra
from reranker.formats.frames import cells
from reranker.formats.pages import Page
from reranker.formats.records import OnBad, refuse
from reranker.formats.text import blocks
from reranker.fusion.votes import Floats, Ints
from reranker.prefetch import prefetch_map

with needs_extra("eval"):
    import polars as pl

_Part = list[tuple[str, pl.Series, NDArray[np.float32]]]

_BLOCK = 1 << 22  # characters read at a time
_ROWS_PER_WRITE = 100_000
_SCHEMA = {
    "query": pl.String,
    "q0": pl.String,
    "doc": pl.String,
    "rank": pl.String,
    "score": pl.Float64,
    "tag": pl.String,
}
_ORDER = pl.arg_sort_by("doc", multithreaded=False)
_TINY = int(np.float32(1e-30).view(np.int32))
log = logging.getLogger("reranker")


class Run:
    """Each query's documents as trec_eval ranks them: by score, then by descending id."""

    def __init__(self, frame: pl.DataFrame) -> None:
        query, doc, score = pl.col("query"), pl.col("doc"), pl.col("score")
        spans = frame["query"].rle().struct.unnest()
        scores = frame["score"].to_numpy()
        level = np.setdiff1d(np.flatnonzero(scores[1:] >= scores[:-1]) + 1, spans["len"].cum_sum(), assume_unique=True)
        is_misplaced = (scores[level] > scores[level - 1]).any() or (
            frame["doc"][level] > frame["doc"][level - 1]
        ).any()
        if is_misplaced or spans["value"].is_duplicated().any():
            first_seen = query.cast(pl.Enum(spans["value"].unique(maintain_order=True)))
            frame = frame.sort(first_seen, score, doc, descending=[False, True, True])
            spans, scores = frame["query"].rle().struct.unnest(), frame["score"].to_numpy()
        self.docs, self.scores = frame["doc"], scores
        ends = accumulate(spans["len"].to_list())
        self.spans = {name: slice(end - size, end) for (size, name), end in zip(spans.rows(), ends, strict=True)}
        self.has_urls = bool(self.docs.str.contains("//", literal=True).any())

    def ranked(self, query: str, depth: int | None = None) -> tuple[pl.Series, Floats]:
        span = self.spans[query]
        scores = self.scores[span][:depth]
        return self.docs.slice(span.start, len(scores)), scores

    def pages(self) -> Iterator[Page]:
        for query in self.spans:
            docs, scores = self.ranked(query)
            yield Page("", query, docs.to_list(), list(range(1, len(docs) + 1)), scores.tolist())


def numbered(docs: pl.Series) -> Ints:
    """Numbers the distinct ids in their sorted order. On one query's ids, more threads only cost time."""
    order = docs.to_frame().select(_ORDER).to_series()
    in_order, numbers = docs.gather(order), np.zeros(len(docs), np.int64)
    numbers[order.to_numpy()[1:]] = (in_order[1:] != in_order[:-1]).to_numpy().cumsum()
    return numbers


def read_run(path: Path, on_bad: OnBad = refuse) -> Run:
    frames, lines = [], 0
    for block in blocks(path, _BLOCK):
        frames.append(_tidy_block(block) or _any_block(block, path, lines, on_bad))
        lines += frames[-1][1]
    if not sum(len(frame) for frame, _ in frames):
        raise InputError(f"{path} has no results: check the file")
    return Run(pl.concat(frame for frame, _ in frames))


def frame_run(columns: dict[str, Any]) -> Run | None:
    """A run from a data frame's `query_id`, `id` and `score`, or None if some row needs a closer look."""
    try:
        score = pl.Series(np.asarray(columns["score"].to_numpy(), np.float64))
    except (TypeError, ValueError):
        return None
    frame = pl.DataFrame({"query": _texts(columns["query_id"]), "doc": _texts(columns["id"]), "score": score})
    is_sound = (pl.col("query") != "") & (pl.col("doc") != "") & pl.col("score").is_finite()
    return Run(frame) if len(frame) and frame.select(is_sound.fill_null(False).all()).item() else None


def _texts(column: Any) -> pl.Series:
    if not (isinstance(column, pl.Series) and column.dtype == pl.String):
        column = pl.Series([None if cell is None else str(cell) for cell in cells(column)], dtype=pl.String)
    texts: pl.Series = column.str.strip_chars()
    return texts


def _tidy_block(block: str) -> tuple[pl.DataFrame, int] | None:
    """Reads lines of six fields with one space or tab between them, as nearly all runs have. Also counts them."""
    data = block.encode().replace(b"\t", b" ") + b"\n" * (block[-1] != "\n")
    try:  # each column that is skipped saves a sixth of the time
        frame = pl.read_csv(
            data, has_header=False, separator=" ", quote_char=None, schema=_SCHEMA, columns=[0, 2, 4, 5]
        )
    except pl.exceptions.PolarsError:
        return None
    if any(frame.null_count().row(0)) or not frame["score"].is_finite().all():
        return None
    is_gap = np.frombuffer(data, np.uint8) <= ord(" ")  # no line has a seventh field, or an empty one
    if np.count_nonzero(is_gap) != 6 * len(frame) or (is_gap[1:] & is_gap[:-1]).any():
        return None
    if b"#" in data and frame["query"].str.starts_with("#").any():
        return None
    return frame.drop("tag"), len(frame)


def _any_block(block: str, path: Path, lines_before: int, on_bad: OnBad) -> tuple[pl.DataFrame, int]:
    lines = pl.DataFrame({"line": block.removesuffix("\n").split("\n")}).with_row_index("number", lines_before + 1)
    fields = pl.col("line").str.extract_all(r"[^ \t]+")
    frame = lines.filter(pl.col("line").str.contains(r"^\s*[^\s#]")).select("number", fields=fields)
    query, doc, score = (pl.col("fields").list.get(at, null_on_oob=True) for at in (0, 2, 4))
    frame = frame.with_columns(query=query, doc=doc, score=score.cast(pl.Float64, strict=False))
    good = (pl.col("fields").list.len() == len(_SCHEMA)) & pl.col("score").is_finite().fill_null(False)
    for number, found in frame.filter(~good).select("number", "fields").iter_rows():
        why = f"the score {found[4][:40]!r} is not a number" if len(found) == 6 else f"{len(found)} columns, not six"
        on_bad(f"{path}, line {number}: {why}; write it as 'query Q0 document rank score tag'")
    return frame.filter(good).select("query", "doc", "score"), len(lines)


def write_run(file: IO[bytes], queries: Iterable[tuple[str, Sequence[str], Floats]], tag: str) -> None:
    """Writes each query's documents and scores, so that trec_eval reads them in the order given."""
    file.writelines(prefetch_map(lambda part: _lines(part, tag), _parts(queries), lead=1))


def _parts(queries: Iterable[tuple[str, Sequence[str], Floats]]) -> Iterator[_Part]:
    held: _Part = []
    rows = 0
    for query, docs, scores in queries:
        if re.search(r"\s|^#", query):
            raise InputError(f"a TREC run cannot hold the query id {query!r}: change it, or write .jsonl or .csv")
        held.append((query, docs if isinstance(docs, pl.Series) else _doc_ids(query, docs), _descending(scores)))
        if (rows := rows + len(scores)) >= _ROWS_PER_WRITE:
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
    frame.write_csv(lines := BytesIO(), separator=" ", include_header=False, quote_style="never")
    return lines.getvalue()


def _doc_ids(query: str, docs: Sequence[str]) -> pl.Series:
    """Ids with no white space and no repeats, which trec_eval refuses."""
    if len("".join((".", *docs, ".")).split(maxsplit=1)) > 1:
        docs = [re.sub(r"\s", lambda space: "%" + space[0].encode().hex("%").upper(), doc) for doc in docs]
    if len(set(docs)) < len(docs):
        log.warning("query %s has different results with one id: the later ones end in ~ and their rank", query)
        first = {doc: rank for rank, doc in reversed(list(enumerate(docs, 1)))}
        docs = [doc if first[doc] == rank else f"{doc}~{rank}" for rank, doc in enumerate(docs, 1)]
    return pl.Series(docs, dtype=pl.String)


def _descending(scores: Floats) -> NDArray[np.float32]:
    """The nearest scores that strictly fall in single precision, which is all that some evaluators keep."""
    # Count floats as whole steps from zero, skipping the tiny ones that a reader might round to zero.
    steps = np.maximum(np.abs(scores).astype(np.float32).view(np.int32) - _TINY, 0) * np.sign(scores).astype(np.int64)
    place = np.arange(len(steps))
    steps = np.minimum.accumulate(steps + place) - place
    sizes = (np.abs(steps) + _TINY).astype(np.int32).view(np.float32)
    nudged: NDArray[np.float32] = sizes * np.sign(steps).astype(np.float32)
    return nudged
