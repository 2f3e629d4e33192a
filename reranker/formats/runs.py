"""Runs in polars columns: from TREC files, MS MARCO's three columns, and data frames."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reranker.errors import InputError, needs_extra
from reranker.formats.checks import check_ids, check_links, warn_scores_against_ranks
from reranker.formats.pages import Page
from reranker.formats.records import OnBad, refuse
from reranker.formats.run_order import with_ties_restored
from reranker.formats.text import blocks
from reranker.fusion.frames import cells
from reranker.fusion.votes import Floats

with needs_extra("eval"):
    import polars as pl

_BLOCK = 1 << 22  # characters read at a time
_TYPES = {"rank": pl.Int64, "score": pl.Float64}
_QUERY, _DOC, _SCORE = pl.col("query"), pl.col("doc"), pl.col("score")


class Layout(NamedTuple):
    """The fields of a line, and how a message shows them."""

    fields: tuple[str, ...]
    example: str


TREC = Layout(("query", "q0", "doc", "rank", "score", "tag"), "query Q0 document rank score tag")
THREE_COLUMNS = Layout(("query", "doc", "score"), "query document rank")


class Run:
    """Each query's documents as trec_eval ranks them: by score, then by descending id.

    Args:
        frame: the columns `query`, `doc` and `score`, in any order of rows.
        has_urls: whether some ids may be URLs.
        has_scores: false where `score` only gives the order.
    """

    def __init__(self, frame: pl.DataFrame, has_urls: bool, has_scores: bool = True) -> None:
        spans = frame["query"].rle().struct.unnest()
        if not _is_in_order(frame, spans):
            first_seen = _QUERY.cast(pl.Enum(spans["value"].unique(maintain_order=True)))
            frame = frame.sort(first_seen, _SCORE, _DOC, descending=[False, True, True])
            spans = frame["query"].rle().struct.unnest()
        self.docs, self.has_urls, self._has_scores = frame["doc"], has_urls, has_scores
        self.scores = with_ties_restored(frame["score"].to_numpy()) if has_scores else np.full(len(frame), np.nan)
        ends = accumulate(spans["len"].to_list())
        self.spans = {name: slice(end - size, end) for (size, name), end in zip(spans.rows(), ends, strict=True)}

    def ranked(self, query: str, depth: int | None = None) -> tuple[pl.Series, Floats]:
        """A query's documents and their scores, best first."""
        span = self.spans[query]
        scores = self.scores[span][:depth]
        return self.docs.slice(span.start, len(scores)), scores

    def pages(self) -> Iterator[Page]:
        for query in self.spans:
            docs, scores = self.ranked(query)
            ranks = list(range(1, len(docs) + 1))
            yield Page("", query, url=docs.to_list(), rank=ranks, score=scores.tolist() if self._has_scores else [])


def _is_in_order(frame: pl.DataFrame, spans: pl.DataFrame) -> bool:
    if spans["value"].is_duplicated().any():
        return False
    scores = frame["score"].to_numpy()
    is_level = scores[1:] >= scores[:-1]
    is_level[spans["len"].cum_sum().to_numpy()[:-1] - 1] = False  # a new query starts there
    level = is_level.nonzero()[0]
    return not (scores[level + 1] > scores[level]).any() and not (frame["doc"][level + 1] > frame["doc"][level]).any()


def read_run(path: Path, on_bad: OnBad = refuse, layout: Layout = TREC) -> Run:
    """Reads a run file. `on_bad` is told of each bad line, which is left out if it returns."""
    frames, lines = [], 0
    contradicted: list[str] = []
    has_slash = has_plus = False  # Looking for one character in the text spares most runs a look at each id.
    for block in blocks(path, _BLOCK):
        frame = _tidy_block(block, layout)
        if frame is None:
            frame = _any_block(block, layout, path, first_line=lines + 1, on_bad=on_bad)
            lines += block.count("\n")
        else:
            lines += len(frame)
        contradicted += _against_ranks(frame)
        has_slash, has_plus = has_slash or "/" in block, has_plus or "+" in block
        frames.append(frame.select("query", "doc", "score"))
    if not any(map(len, frames)):
        raise InputError(f"{path} has no results: check the file")
    frame = pl.concat(frames)
    warn_scores_against_ranks(path, contradicted, used="scores")
    has_urls = has_slash and _has_urls(frame["doc"])
    _check_docs(path, frame["doc"], has_urls=has_urls, has_plus=has_plus)
    if layout is THREE_COLUMNS and _has_ranks(path, frame):
        return Run(frame.with_columns(-_SCORE), has_urls, has_scores=False)
    return Run(frame, has_urls)


def frame_run(columns: dict[str, Any], source: object) -> Run | None:
    """A run from a data frame's `query_id`, `id` and `score`, or None if some row needs a closer look."""
    try:
        numbers = {name: np.asarray(columns[name].to_numpy(), np.float64) for name in _TYPES if name in columns}
    except (TypeError, ValueError):
        return None
    frame = pl.DataFrame({"query": _texts(columns["query_id"]), "doc": _texts(columns["id"]), **numbers})
    is_sound = (_QUERY != "") & _DOC.str.contains(r"^\S+$") & _SCORE.is_finite()
    if frame.is_empty() or not frame.select(is_sound.fill_null(False).all()).item() or _against_ranks(frame):
        return None
    has_urls = _has_urls(frame["doc"])
    _check_docs(source, frame["doc"], has_urls=has_urls, has_plus=True)
    return Run(frame, has_urls)


def _texts(column: Any) -> pl.Series:
    if not (isinstance(column, pl.Series) and column.dtype == pl.String):
        column = pl.Series([None if cell is None else str(cell) for cell in cells(column)], dtype=pl.String)
    texts: pl.Series = column.str.strip_chars()
    return texts


def _tidy_block(block: str, layout: Layout) -> pl.DataFrame | None:
    """Reads lines with one space or tab between their fields, as nearly all runs have. None for any others."""
    data = block.encode().replace(b"\t", b" ")
    if not data.endswith(b"\n"):
        data += b"\n"
    schema = {name: _TYPES.get(name, pl.String) for name in layout.fields}
    wanted = [at for at, name in enumerate(layout.fields) if name not in ("q0", "tag")]  # each costs time
    try:
        frame = pl.read_csv(data, has_header=False, separator=" ", quote_char=None, schema=schema, columns=wanted)
    except pl.exceptions.PolarsError:
        return None
    if any(column.has_nulls() for column in frame) or not np.isfinite(frame["score"].to_numpy()).all():
        return None
    is_gap = np.frombuffer(data, np.uint8) <= ord(" ")
    has_extra_field = np.count_nonzero(is_gap) != len(layout.fields) * len(frame)
    has_empty_field = (is_gap[1:] & is_gap[:-1]).any()
    has_comment = b"#" in data and frame["query"].str.starts_with("#").any()
    return None if has_extra_field or has_empty_field or has_comment else frame


def _any_block(block: str, layout: Layout, path: Path, *, first_line: int, on_bad: OnBad) -> pl.DataFrame:
    line, fields, width = pl.col("line"), pl.col("fields"), len(layout.fields)
    lines = pl.DataFrame({"line": block.removesuffix("\n").split("\n")}).with_row_index("number", first_line)
    frame = lines.filter(line.str.contains(r"^\s*[^\s#]")).select("number", fields=line.str.extract_all(r"[^ \t]+"))
    frame = frame.with_columns(
        fields.list.get(at, null_on_oob=True).cast(_TYPES.get(name, pl.String), strict=False).alias(name)
        for at, name in enumerate(layout.fields)
    )
    is_good = (fields.list.len() == width) & _SCORE.is_finite().fill_null(False)
    for number, found in frame.filter(~is_good).select("number", "fields").iter_rows():
        if len(found) == width:
            why = f"the score {found[layout.fields.index('score')][:40]!r} is not a number"
        else:
            why = f"{len(found)} columns, not {width}"
        on_bad(f"{path}, line {number}: {why}; write it as '{layout.example}'")
    return frame.filter(is_good)


def _against_ranks(frame: pl.DataFrame) -> list[str]:
    """The queries in which, of two rows next to each other, the one with the worse rank has the higher score."""
    if "rank" not in frame.columns:
        return []
    rank_step, score_step = np.diff(frame["rank"].to_numpy()), np.diff(frame["score"].to_numpy())
    rows = (np.sign(rank_step) * score_step > 0).nonzero()[0]
    if not len(rows):
        return []
    queries = frame["query"][rows]
    return queries.filter(queries == frame["query"][rows + 1]).unique(maintain_order=True).to_list()


def _has_urls(docs: pl.Series) -> bool:
    return "//" in docs[0] or bool(docs.str.contains("//", literal=True).any())


def _check_docs(source: object, docs: pl.Series, *, has_urls: bool, has_plus: bool) -> None:
    rounded = docs.filter(docs.str.contains(r"[Ee]\+\d+$")).to_list() if has_plus else []
    check_ids(source, [docs[0], *rounded])
    if has_urls:
        check_links(source, docs.filter(docs.str.contains("/goto?", literal=True)))


def _has_ranks(path: Path, frame: pl.DataFrame) -> bool:
    """Whether the third of three columns holds ranks, as MS MARCO's does, or scores."""
    if (frame["score"] != frame["score"].round()).any():
        return False
    by_query = frame.group_by("query").agg(
        rises=(_SCORE.diff() > 0).all() & (_SCORE.min() >= 0),
        counts=(_SCORE.n_unique() == pl.len()) & _SCORE.min().is_in([0.0, 1.0]) & (_SCORE.max() <= pl.len()),
        falls=(_SCORE.diff() <= 0).all(),
    )
    if by_query["rises"].all() or (by_query["counts"].all() and not by_query["falls"].all()):
        return True
    raise InputError(
        f"the third column of {path} may hold ranks, scores or grades: "
        "add a header row, or set `columns` to query_id,id,rank or query_id,id,score"
    )
