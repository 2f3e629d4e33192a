"""Data frames of pandas or polars. Neither library is imported to read one."""

from typing import Any, Protocol, TypeGuard

from reranker.errors import InputError, some

_LARGEST_EXACT = 2**53  # above it, a float has lost digits
_KEYS = ("url", "link", "docno", "doc_id", "docid", "id", "_id")  # PyTerrier's docid is only a row number
_QUERIES = ("query_id", "qid", "q_id", "query")


class Frame(Protocol):
    """What the data frames of pandas and polars have in common."""

    @property
    def columns(self) -> Any: ...
    def __getitem__(self, name: Any, /) -> Any: ...
    def __len__(self) -> int: ...


def is_frame(value: object) -> TypeGuard[Frame]:
    return any(kind.__name__ == "DataFrame" for kind in type(value).__mro__)


def columns_of(frame: Any, source: object) -> dict[str, Any]:
    """A frame's columns by name. `source` is what a message calls the frame."""
    index_names = getattr(getattr(frame, "index", None), "names", ())
    if any(index_names) and set(index_names).isdisjoint(frame.columns):  # pandas: a named index holds data too
        frame = frame.reset_index()
    columns = {str(name): frame[name] for name in frame.columns}
    if len(columns) < len(frame.columns):
        raise InputError(f"{source} has two columns with one name: rename one")
    return columns


def cells(column: Any) -> list[Any]:
    """A column's values, with None for a missing one."""
    values: list[Any] = column.to_list()
    if getattr(column, "hasnans", False):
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


def frame_results(frame: Frame, source: str) -> list[dict[str, Any]]:
    """One query's results, as dicts with a `url`. They are ordered by `rank`, else by `score`, else as they stand."""
    columns = {name: cells(column) for name, column in columns_of(frame, source).items()}
    lower = {name.lower(): values for name, values in columns.items()}
    key = next((name for name in _KEYS if name in lower), None)
    if key is None:
        raise InputError(f"{source} has no url or id column among {some(map(repr, columns))}: add one")
    if any(len(set(lower[name])) > 1 for name in _QUERIES if name in lower):
        raise InputError(f"{source} holds several queries: use fuse_runs()")
    columns["url"] = lower[key]
    columns |= {name: lower[name] for name in ("rank", "score") if name in lower}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if "rank" in columns:
        rows.sort(key=lambda row: float(row["rank"]))
    elif "score" in columns and None not in columns["score"]:
        rows.sort(key=lambda row: -float(row["score"]))
    return rows
