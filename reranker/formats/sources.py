"""Runs from wherever they are: files, dicts and data frames."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from reranker.errors import InputError
from reranker.formats.frames import frame_columns, frame_records, is_parquet, read_parquet
from reranker.formats.pages import Page
from reranker.formats.replies import ROW_NAMES
from reranker.formats.results import Reading, pages_of, read_pages
from reranker.formats.text import PathLike, ending, file_names, head
from reranker.fusion.api import ranked_list
from reranker.fusion.frames import Frame, is_frame
from reranker.prefetch import prefetch_map

if TYPE_CHECKING:
    from reranker.formats.runs import Run

Source = PathLike | Frame | Mapping[Any, Any]
Runs = PathLike | Frame | Mapping[str, Source] | Iterable[Source]
Engines: TypeAlias = "Mapping[str, Run | list[Page]]"

_TREC_LINE = re.compile(r"[^\s,;]+\s+(?:[Qq]0\s+\S|0\s+\S+\s+\d+\s+[-+.\d])")
_THREE_COLUMNS = re.compile(r"[^\s,;|{\[<\"]+[ \t]+(?![Qq]0\s)[^\s\"]+[ \t]+[-+]?\.?\d[\d.]*(?:[Ee][-+]?\d+)?")


def read_sources(runs: Runs, reading: Reading) -> Iterator[Engines]:
    """The engines of each source. Two sources are read at a time."""

    def read(named: tuple[str, Any]) -> Engines:
        name, source = named
        engines = _read(source, reading.engine or name, reading)
        if isinstance(runs, Mapping) and len(engines) == 1:  # The caller's name wins over an `engine` column.
            return dict(zip([name], engines.values(), strict=True))
        return engines

    return prefetch_map(read, _named(runs), lead=2, threads=2)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _named(runs: Any) -> list[tuple[str, Any]]:
    if isinstance(runs, Mapping):
        return [(str(name), source) for name, source in runs.items()]
    sources = [runs] if _is_path(runs) or is_frame(runs) or not isinstance(runs, Iterable) else list(runs)
    names = iter(file_names([Path(source) for source in sources if _is_path(source)]))
    return [(next(names) if _is_path(source) else f"run{place}", source) for place, source in enumerate(sources, 1)]


def _read(source: Any, name: str, reading: Reading) -> Engines:
    if _is_path(source):
        return _read_file(Path(source), name, reading)
    if is_frame(source):
        return _read_frame(source, f"the data frame of {name}", name, reading)
    if isinstance(source, Mapping):
        return {name: [_page(name, str(query), results, reading) for query, results in source.items()]}
    raise InputError(f"the run {name!r} is a {type(source).__name__}: give a path, a data frame or a dict of queries")


def _read_file(path: Path, name: str, reading: Reading) -> Engines:
    if is_parquet(path):
        return _read_frame(read_parquet(path), path, name, reading)
    lines = head(path, 5)
    has_three_columns = not reading.columns and _is_three_columns(lines)
    if not (has_three_columns or _is_trec(path, lines, reading)):
        return read_pages(path, name, reading)
    from reranker.formats.runs import THREE_COLUMNS, TREC, read_run

    return {name: read_run(path, reading.on_bad, THREE_COLUMNS if has_three_columns else TREC)}


def _is_three_columns(lines: list[str]) -> bool:
    return bool(lines) and all(map(_THREE_COLUMNS.fullmatch, lines[:2]))


def _is_trec(path: Path, lines: list[str], reading: Reading) -> bool:
    if not lines or lines[0][0] in "{[<" or ROW_NAMES.known(re.split(r"[,;\t|]", lines[0])) > 1:
        return False
    if ending(path) in (".csv", ".tsv") and "Q0" not in lines[-1].split():
        return False
    is_named_so = ending(path) in (".run", ".trec") and not reading.columns
    return any(_TREC_LINE.match(line) or (is_named_so and " " in line) for line in lines)


def _read_frame(frame: Frame, source: object, name: str, reading: Reading) -> Engines:
    """Ids with scores rank as a TREC run does. Any other frame is read as a result file is."""
    columns = frame_columns(frame, reading.names, source)
    beyond_a_run = {"url", "engine", "title", "snippet"}
    if isinstance(source, Path):
        beyond_a_run.add("query")  # A file may be indexed, which needs the text.
    if columns.keys() >= {"query_id", "id", "score"} and beyond_a_run.isdisjoint(columns):
        from reranker.formats.runs import frame_run

        run = frame_run(columns, source)
        if run:
            return {name: run}
    return pages_of(frame_records(frame, reading.names, source), source, name, reading)


def _page(engine: str, query: str, results: Any, reading: Reading) -> Page:
    ranked = ranked_list(f"{engine}, query {query}", results)
    ranks = list(range(1, len(ranked.keys) + 1))
    text = reading.topics.get(query, "")
    return Page(text, query, url=list(ranked.keys), rank=ranks, score=list(ranked.scores or ()))
