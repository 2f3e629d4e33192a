"""Data frames of pandas or polars, and Parquet files. Neither library is imported to read a frame."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, TypeGuard

from reranker.errors import InputError, needs_extra, some
from reranker.formats.records import Located, Names

_LARGEST_EXACT = 2**53  # above it, a float has lost digits


class Frame(Protocol):
    """What the data frames of pandas and polars have in common."""

    @property
    def columns(self) -> Any: ...
    def __getitem__(self, name: Any, /) -> Any: ...
    def __len__(self) -> int: ...


def is_frame(value: object) -> TypeGuard[Frame]:
    return any(kind.__name__ == "DataFrame" for kind in type(value).__mro__)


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
    if any(getattr(getattr(frame, "index", None), "names", ())):  # pandas: a named index holds data too
        frame = frame.reset_index(drop=not set(frame.index.names).isdisjoint(frame.columns))  # type: ignore[attr-defined]
    own = list(frame.columns)
    if len(set(own)) < len(own):
        raise InputError(f"{source} has two columns with one name: rename one")
    standard = names.standard(tuple(map(str, own)))
    if lacking := names.lacking(standard):
        raise InputError(f"{source} has no {' or '.join(lacking[0])} column among {some(map(repr, own))}: add one")
    return {name: frame[own_name] for name, own_name in zip(standard, own, strict=True)}


def frame_records(frame: Frame, names: Names, source: object) -> Iterator[Located]:
    """A frame's rows under their standard names."""
    columns = frame_columns(frame, names, source)
    for number, row in enumerate(zip(*map(cells, columns.values()), strict=True), 1):
        yield f"row {number}", dict(zip(columns, row, strict=True))


def cells(column: Any) -> list[Any]:
    """A column's values, with None for a missing one."""
    values: list[Any] = column.to_list()
    if hasattr(column, "isna") and column.hasnans:
        values = [None if is_missing else value for value, is_missing in zip(values, column.isna(), strict=True)]
    if float in set(map(type, values)):
        return list(map(_whole, values))
    return values


def _whole(value: Any) -> Any:
    """pandas turns the id 7 into 7.0 when its column has a gap."""
    if type(value) is not float:
        return value
    if value != value:  # NaN
        return None
    return int(value) if value.is_integer() and abs(value) <= _LARGEST_EXACT else value
