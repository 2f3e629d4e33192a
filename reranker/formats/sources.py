"""Runs from wherever they are: files, dicts and data frames."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from reranker.errors import InputError
from reranker.formats.frames import Frame, frame_columns, frame_records, is_frame
from reranker.formats.pages import Page
from reranker.formats.replies import ONE_QUERY_NAMES, ROW_NAMES
from reranker.formats.results import Reading, is_run, pages_of, read_pages
from reranker.formats.text import PathLike, file_names
from reranker.fusion.api import ranked_list
from reranker.prefetch import prefetch_map

if TYPE_CHECKING:
    from reranker.formats.runs import Run

Source = PathLike | Frame | Mapping[Any, Any]
Runs = PathLike | Frame | Mapping[str, Source] | Iterable[Source]
Engines: TypeAlias = "Mapping[str, Run | list[Page]]"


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
    if not is_run(path):
        return read_pages(path, name, reading)
    from reranker.formats.runs import read_run

    return {name: read_run(path, reading.on_bad)}


def _read_frame(frame: Frame, source: object, name: str, reading: Reading) -> Engines:
    """Ids with scores rank as a TREC run does. Any other frame is read as a result file is."""
    names = ONE_QUERY_NAMES if reading.query else ROW_NAMES
    columns = frame_columns(frame, names, source)
    if columns.keys() >= {"query_id", "id", "score"} and columns.keys().isdisjoint(("url", "engine")):
        from reranker.formats.runs import frame_run

        if run := frame_run(columns):
            return {name: run}
    return pages_of(frame_records(frame, names, source), source, name, reading)


def _page(engine: str, query: str, results: Any, reading: Reading) -> Page:
    ranked = ranked_list(f"{engine}, query {query}", results)
    ranks = list(range(1, len(ranked.keys) + 1))
    return Page(reading.topics.get(query, ""), query, list(ranked.keys), ranks, list(ranked.scores or ()))
