"""`sort`: which order it asks for, and how the sort values of two hits compare."""

from collections.abc import Callable, Sequence
from functools import cmp_to_key
from typing import Any, NamedTuple

from reranker.dsl.grammar import as_list
from reranker.errors import InputError

_NOT_FINITE = {"Infinity": float("inf"), "-Infinity": float("-inf")}  # the cluster's value for a missing number


class SortField(NamedTuple):
    name: str
    is_descending: bool = False
    is_missing_first: bool = False


BY_SCORE = SortField("_score", is_descending=True)


def parse_sort(sort: Any) -> list[SortField]:
    fields = []
    for item in as_list(sort):
        if not isinstance(item, str | dict):
            raise InputError("[sort] takes field names, or objects that give a field its order")
        by_name: dict[str, Any] = item if isinstance(item, dict) else {item: {}}
        for name, given in by_name.items():
            options = given if isinstance(given, dict) else {"order": given}
            order = str(options.get("order", "desc" if name == "_score" else "asc")).lower()
            fields.append(SortField(name, order == "desc", options.get("missing") == "_first"))
    return fields


def sort_key(fields: Sequence[SortField]) -> Callable[[Sequence[Any]], Any]:
    """A key for `sorted` over hits' sort values. Values past the fields are the cluster's own tiebreaker."""

    def compare(left: Sequence[Any], right: Sequence[Any]) -> int:
        for place, (a, b) in enumerate(zip(left, right, strict=False)):
            if a != b:
                return _compare(a, b, fields[place] if place < len(fields) else SortField("_shard_doc"))
        return 0

    return cmp_to_key(compare)


def _compare(a: Any, b: Any, field: SortField) -> int:
    if a is None or b is None:
        return -1 if (a is None) == field.is_missing_first else 1
    if isinstance(a, str) != isinstance(b, str) or {a, b} == _NOT_FINITE.keys():
        a, b = _NOT_FINITE.get(a, a), _NOT_FINITE.get(b, b)
    try:
        return -1 if (a < b) != field.is_descending else 1
    except TypeError:
        raise InputError(f"cannot sort by [{field.name}]: it is text in one engine and a number in another") from None
