"""Records from data frames and Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reranker.errors import InputError, needs_extra, some
from reranker.formats.names import Located, Names
from reranker.fusion.frames import Frame, cells, columns_of


def is_parquet(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(5) == b"PAR1\x15"  # the magic word, and the first byte of Thrift after it
    except OSError:
        return False  # The reader of text says why.


def read_parquet(path: Path) -> Frame:
    with needs_extra("eval"):
        import polars as pl
    try:
        return pl.read_parquet(path, glob=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"{path} is a damaged or cut-off Parquet file: copy it again") from None


def frame_columns(frame: Frame, names: Names, source: object) -> dict[str, Any]:
    """A frame's columns under their standard names. `source` is what a message calls the frame."""
    columns = columns_of(frame, source)
    standard = names.standard(tuple(columns))
    missing = names.missing(standard)
    if missing:
        raise InputError(f"{source} has no {missing} column among {some(map(repr, columns))}: add or rename one")
    return dict(zip(standard, columns.values(), strict=True))


def frame_records(frame: Frame, names: Names, source: object) -> Iterator[Located]:
    """A frame's rows under their standard names."""
    columns = frame_columns(frame, names, source)
    for number, row in enumerate(zip(*map(cells, columns.values()), strict=True), 1):
        yield f"row {number}", dict(zip(columns, row, strict=True))
